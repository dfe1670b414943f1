"""The fallbacks for Whisper's kind of model. A stand-in decoder provokes each failure."""

import asyncio

import numpy as np
import pytest

from tests.asr.stubs import pipeline, run_pipeline, warning_codes
from tests.support import audio
from tests.support.stubs import until
from voxfleet_shared.transcription import DecodingFailure, ScoredText

REPEATS = {"failure": DecodingFailure.REPETITION}


def scored(answer):
    """`answer(task, exact)` gives the fields of the reply that differ from the usual ones."""

    def reply(task, exact):
        scores = {"avg_logprob": 0, "compression_ratio": 1, "no_speech_prob": 0, "temperature": 0}
        usual = {"language": "en", "language_probability": 1, "approximate": not exact}
        return ScoredText(**scores | usual | answer(task, exact))

    return reply


async def text_of(bus, redis_server, answer, *parts):
    return (await run_pipeline(bus, redis_server, scored(answer), np.concatenate(parts))).text


async def test_a_failure_on_the_fast_path_is_redone_exactly(bus, redis_server):
    def answer(task, exact):
        return {"text": "exact"} if exact else {"text": "loop loop", **REPEATS}

    assert await text_of(bus, redis_server, answer, audio.speak()) == "exact"


async def test_a_window_that_still_repeats_is_split_in_two(bus, redis_server):
    def answer(task, exact):
        return {"text": "half"} if task.seconds < 7 else {"text": "cut off", **REPEATS}

    parts = audio.speak(), audio.silence(1), audio.speak()
    assert await text_of(bus, redis_server, answer, *parts) == "half half"


@pytest.mark.parametrize(
    ("part", "expected"),
    [("a whole sentence", " ".join(["a whole sentence"] * 3)), ("one", "first and last")],
)
async def test_a_skipped_phrase_is_decoded_alone_if_that_finds_words(
    bus, redis_server, part, expected
):
    def answer(task, exact):
        if len(task.phrases) == 3:
            return {"text": "first and last", "skipped": task.phrases[1]}
        return {"text": part}

    parts = [audio.speak("Good morning to you all."), audio.silence(1)] * 3
    assert await text_of(bus, redis_server, answer, *parts) == expected


async def test_audio_that_always_fails_takes_bounded_work(bus, redis_server):
    attempts = []

    def answer(task, exact):
        attempts.append(task.seconds)
        return {"text": "loop", **REPEATS}

    await text_of(
        bus, redis_server, answer, *[audio.speak("Hello there."), audio.silence(0.5)] * 16
    )
    assert sum(attempts) <= 6 * attempts[0] + 0.01


@pytest.mark.parametrize(
    ("fields", "codes"),
    [
        ({"text": "loop", **REPEATS}, ["repetition"]),
        ({"text": "few", "failure": DecodingFailure.SPARSE}, ["speech_missed"]),
        ({"text": "some", "skipped": (0.5, 2.5)}, ["speech_missed"]),
        ({"text": ""}, ["speech_missed"]),
        ({"text": "hard to hear", "failure": DecodingFailure.LOW_CONFIDENCE}, []),
    ],
)
async def test_a_failure_that_survives_every_fallback_is_reported(bus, redis_server, fields, codes):
    transcript = await run_pipeline(bus, redis_server, scored(lambda *_: fields), audio.speak())
    assert warning_codes(transcript) == codes


async def test_a_single_phrase_that_repeats_gets_the_temperature_fallback(bus, redis_server):
    def answer(task, exact):
        temperature = task.decoding.temperature
        return {
            "text": f"at {temperature}",
            "failure": DecodingFailure.REPETITION if temperature < 0.4 else None,
        }

    assert await text_of(bus, redis_server, answer, audio.speak("Good morning.")) == "at 0.4"


async def test_a_short_uncertain_window_keeps_the_language_before_it(bus, redis_server):
    def answer(task, exact):
        if task.seconds > 4 or task.decoding.languages == ("en",):
            return {"text": "English"}
        return {"text": "Deutsch", "language": "de", "language_probability": 0.6}

    parts = audio.speak(), audio.silence(5), audio.speak("Okay.")
    assert await text_of(bus, redis_server, answer, *parts) == "English English"


async def test_an_uncertain_language_is_kept_if_its_text_is_far_better(bus, redis_server):
    def answer(task, exact):
        if task.decoding.languages == ("en",):
            return {"text": "nonsense", "avg_logprob": -0.9}
        if task.seconds > 7:
            return {"text": "English"}
        return {"text": "Deutsch", "language": "de", "language_probability": 0.4}

    parts = audio.speak(), audio.speak(), audio.silence(5), audio.speak()
    assert await text_of(bus, redis_server, answer, *parts) == "English Deutsch"


async def test_a_certain_language_is_kept_however_poorly_it_is_transcribed(bus, redis_server):
    def answer(task, exact):
        if task.seconds < 7 or task.decoding.languages == ("en",):
            return {"text": "English"}
        return {
            "text": "Deutsch",
            "language": "de",
            "avg_logprob": -1.2,
            "failure": DecodingFailure.LOW_CONFIDENCE,
        }

    parts = audio.speak(), audio.silence(5), audio.speak(), audio.speak()
    assert await text_of(bus, redis_server, answer, *parts) == "English Deutsch"


async def test_a_reader_that_pauses_holds_back_its_request(bus, redis_server):
    decoded = []

    def answer(task, exact):
        decoded.append(task)
        return {"text": "text"}

    parts = [audio.speak(), audio.silence(4)] * 12
    async with pipeline(bus, redis_server, scored(answer), np.concatenate(parts)) as events:
        await anext(events)
        await until(lambda: not redis_server.client.keys("voxfleet:task:*"))
        await asyncio.sleep(0.3)
        assert len(decoded) <= 3
        assert [event async for event in events][-1].text.split() == ["text"] * 12
