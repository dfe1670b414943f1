"""The default profile with its real weights: Parakeet, and Whisper behind it."""

import itertools
import re

import pytest

from tests.support import jobs
from tests.support.audio import SENTENCE, decode, silence, speak, upload, words
from tests.support.chats import spoken
from tests.support.corpus import character_error_rate
from tests.support.needs import recordings
from tests.support.realtime import call, on_the_wire
from tests.support.speakers import conversation

pytestmark = pytest.mark.accuracy

WORD_TIMES = {"response_format": "verbose_json", "timestamp_granularities": ["word", "segment"]}
SUNSHINE = "Then the sun came out."


@pytest.fixture(scope="module")
def chinese():
    return next(row for row in recordings("multilingual") if row["language"] == "zh")


def test_openais_names_mean_parakeet_and_whisper_keeps_its_own(fleet):
    parakeet, whisper = map(fleet.sdk.models.retrieve, ("parakeet", "whisper-base"))
    assert fleet.sdk.models.retrieve("gpt-4o-transcribe").alias_of == "parakeet"
    assert set(parakeet.languages) == set(whisper.languages)
    for name, used in (("whisper-1", "parakeet"), ("whisper-base", "whisper-base")):
        reply = fleet.transcribe(upload(speak()), name)
        assert (reply.model, words(reply.text)) == (used, words(SENTENCE))
        assert [language.code for language in reply.languages] == ["en"]


def test_every_format_a_stream_and_a_job_have_the_same_timed_words(fleet):
    file = upload(silence(3), speak(), silence(4), speak(SUNSHINE))
    reply = fleet.transcribe(file, **WORD_TIMES)
    assert (reply.model, reply.language) == ("parakeet", "english")
    assert words(reply.text) == words(f"{SENTENCE} {SUNSHINE}")
    assert " ".join(word.word for word in reply.words) == reply.text
    assert reply.words[0].start == pytest.approx(3, abs=0.3)
    assert reply.words[-1].end == pytest.approx(reply.duration, abs=0.5)
    assert all(a.start < a.end <= b.start for a, b in itertools.pairwise(reply.words))
    assert all(0.5 < word.probability <= 1 for word in reply.words)
    job = jobs.accepted(jobs.submit(fleet, file))
    for kind in ("text", "srt", "vtt"):
        body = fleet.transcribe(file, response_format=kind)
        assert re.sub(r"(?m)^(WEBVTT|\d+|.* --> .*)$", "", body).split() == reply.text.split()
        assert jobs.result(fleet, job, response_format=kind).text == body
    *deltas, done = fleet.transcribe(file, stream=True, include=["logprobs"])
    assert len(deltas) == 2
    assert "".join(delta.delta for delta in deltas) == done.text == reply.text
    assert "".join(each.token for each in done.logprobs).strip() == done.text


def test_a_job_labels_speakers(fleet):
    file = upload(conversation("woman", "man", "woman")[0])
    job = jobs.accepted(jobs.submit(fleet, file, response_format="diarized_json"))
    reply = jobs.result(fleet, job).json()
    speakers = [name for name, _ in itertools.groupby(it["speaker"] for it in reply["segments"])]
    assert (reply["model"], speakers) == ("parakeet", ["A", "B", "A"])


async def test_a_call_is_transcribed_in_either_models_language(fleet, chinese):
    texts = []
    async with call(fleet.url, extra_query={"intent": "transcription"}) as caller:
        await caller.update("transcription", audio={"input": {"turn_detection": None}})
        for samples in (speak(), decode(chinese["audio"].read_bytes())):
            await caller.append(on_the_wire(samples))
            await caller.send("input_audio_buffer.commit")
            final = await caller.next("conversation.item.input_audio_transcription.completed")
            texts.append(final["transcript"])
    assert words(texts[0]) == words(SENTENCE)
    assert character_error_rate([chinese["text"]], texts[1:]) < 30


@pytest.mark.parametrize("fields", [{}, {"language": "zh"}])
def test_chinese_goes_to_whisper(fleet, chinese, fields):
    reply = fleet.transcribe(chinese["audio"], **fields)
    assert (reply.model, [it.code for it in reply.languages]) == ("whisper-base", ["zh"])
    assert reply.text == fleet.transcribe(chinese["audio"], "whisper-base", **fields).text
    job = jobs.accepted(jobs.submit(fleet, chinese["audio"].read_bytes(), **fields))
    assert jobs.result(fleet, job).json()["text"] == reply.text


@pytest.mark.parametrize("model", ["whisper-1", "parakeet"])
def test_a_translation_goes_to_whisper(fleet, model):
    reply = fleet.sdk.audio.translations.create(file=upload(speak()), model=model)
    assert (reply.model, words(reply.text)) == ("whisper-base", words(SENTENCE))


def test_embeddings_still_come_from_whisper_and_chat_takes_audio(fleet):
    form = {"data": {"model": "whisper-1"}, "files": {"file": upload(speak())}}
    assert fleet.http.post("/v1/audio/embeddings", **form).json()["model"] == "whisper-base"
    assert fleet.chat("gpt-audio", [spoken(speak())], max_tokens=2).model == "chat"
