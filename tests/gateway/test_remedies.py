"""The pipeline's answers to a model that misbehaves. Stand-ins provoke each fault."""

import asyncio
import contextlib

import numpy as np
import pytest

from tests.support import audio
from tests.support.stand_ins import announcement, until, working
from voxfleet_gateway.asr.pipeline import transcribe
from voxfleet_gateway.asr.request import TranscriptionRequest
from voxfleet_gateway.audio.decoding import Decoded
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.catalog import ServedModel
from voxfleet_shared.bus.keys import Stage
from voxfleet_shared.bus.tensors import TensorStore
from voxfleet_shared.config import Settings
from voxfleet_shared.messages import Encoded, EncodeTask, Role
from voxfleet_shared.transcription import Flaw, TranscribeTask, WindowText


class Handler:
    batch_size = concurrency = 1

    def __init__(self, kind, handle):
        self._kind, self._handle = kind, handle

    async def run(self, batch):
        return [await self._handle(self._kind.model_validate_json(batch[0].payload))]


@contextlib.asynccontextmanager
async def pipeline(bus, redis_server, answer, *parts):
    """`answer(task, exact)` gives the fields of the decoder's reply."""
    store = TensorStore(bus)

    async def encode(task):
        await store.put(task.embeddings, {"exact": np.array([task.exact])})
        return Encoded()

    async def decode(task):
        exact = bool((await store.get(task.embeddings))["exact"][0])
        scores = {"avg_logprob": 0, "compression_ratio": 1, "no_speech_prob": 0, "temperature": 0}
        usual = {"language": "en", "language_probability": 1, "approximate": not exact}
        return WindowText(**scores | usual | answer(task, exact))

    backend = Backend(Settings(redis_url=redis_server.url))
    request = TranscriptionRequest(ServedModel("model", announcement().card))
    async with (
        backend.running(),
        working(bus, Handler(EncodeTask, encode), Stage("model", Role.ENCODER)),
        working(bus, Handler(TranscribeTask, decode)),
        contextlib.aclosing(transcribe(backend, request, Decoded(np.concatenate(parts)))) as events,
    ):
        yield events


async def text_of(*arguments):
    async with pipeline(*arguments) as events:
        return [event async for event in events][-1].text


async def test_a_doubtful_fast_result_is_redone_exactly(bus, redis_server):
    def answer(task, exact):
        return {"text": "exact"} if exact else {"text": "loop loop", "flaw": Flaw.RUNAWAY}

    assert await text_of(bus, redis_server, answer, audio.speak()) == "exact"


async def test_a_window_that_still_runs_away_is_cut_in_two(bus, redis_server):
    def answer(task, exact):
        return {"text": "half"} if task.seconds < 7 else {"text": "cut off", "flaw": Flaw.RUNAWAY}

    parts = audio.speak(), audio.silence(1), audio.speak()
    assert await text_of(bus, redis_server, answer, *parts) == "half half"


@pytest.mark.parametrize(
    ("part", "expected"),
    [("a whole sentence", " ".join(["a whole sentence"] * 3)), ("one", "first and last")],
)
async def test_a_skipped_phrase_is_heard_alone_if_that_finds_words(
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
        return {"text": "loop", "flaw": Flaw.RUNAWAY}

    await text_of(
        bus, redis_server, answer, *[audio.speak("Hello there."), audio.silence(0.5)] * 16
    )
    assert sum(attempts) <= 6 * attempts[0] + 0.01


@pytest.mark.parametrize(
    ("fields", "codes"),
    [
        ({"text": "loop", "flaw": Flaw.RUNAWAY}, ["repetition"]),
        ({"text": "few", "flaw": Flaw.SPARSE}, ["speech_missed"]),
        ({"text": "some", "skipped": (0.5, 2.5)}, ["speech_missed"]),
        ({"text": ""}, ["speech_missed"]),
        ({"text": "hard to hear", "flaw": Flaw.UNSURE}, []),
    ],
)
async def test_what_no_remedy_mends_is_reported(bus, redis_server, fields, codes):
    async with pipeline(bus, redis_server, lambda *_: fields, audio.speak()) as events:
        transcript = [event async for event in events][-1]
    assert [notice.code for notice in transcript.notices] == codes


async def test_a_single_phrase_that_loops_is_sampled(bus, redis_server):
    def answer(task, exact):
        temperature = task.decoding.temperature
        return {"text": f"at {temperature}", "flaw": Flaw.RUNAWAY if temperature < 0.4 else None}

    assert await text_of(bus, redis_server, answer, audio.speak("Good morning.")) == "at 0.4"


async def test_a_brief_doubtful_window_keeps_the_language_before_it(bus, redis_server):
    def answer(task, exact):
        if task.seconds > 4 or task.decoding.languages == ("en",):
            return {"text": "English"}
        return {"text": "Deutsch", "language": "de", "language_probability": 0.6}

    parts = audio.speak(), audio.silence(5), audio.speak("Okay.")
    assert await text_of(bus, redis_server, answer, *parts) == "English English"


async def test_a_certain_language_is_kept_however_poorly_it_is_written(bus, redis_server):
    def answer(task, exact):
        if task.seconds < 7 or task.decoding.languages == ("en",):
            return {"text": "English"}
        return {"text": "Deutsch", "language": "de", "avg_logprob": -1.2, "flaw": Flaw.UNSURE}

    parts = audio.speak(), audio.silence(5), audio.speak(), audio.speak()
    assert await text_of(bus, redis_server, answer, *parts) == "English Deutsch"


async def test_a_reader_that_pauses_holds_back_its_request(bus, redis_server):
    decoded = []

    def answer(task, exact):
        decoded.append(task)
        return {"text": "text"}

    parts = [audio.speak(), audio.silence(4)] * 12
    async with pipeline(bus, redis_server, answer, *parts) as events:
        await anext(events)
        await until(lambda: not redis_server.client.keys("voxfleet:task:*"))
        await asyncio.sleep(0.3)
        assert len(decoded) <= 3
        assert [event async for event in events][-1].text.split() == ["text"] * 12
