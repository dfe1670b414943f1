"""A third kind of model, with word times and no scores, needs only a class and a table entry."""

import json

import numpy as np
import pytest
from pydantic import TypeAdapter

from tests.asr.stubs import run_pipeline, served_model
from tests.support import audio
from voxfleet_gateway.api.responses import transcript_response
from voxfleet_gateway.asr.chunking import VadChunker
from voxfleet_gateway.asr.formats import FormatOptions
from voxfleet_gateway.asr.recognisers import RECOGNISERS, check_takes_embeddings
from voxfleet_gateway.asr.request import TranscriptionRequest
from voxfleet_gateway.asr.transcript import Hypothesis
from voxfleet_gateway.audio.vad import VadOptions
from voxfleet_gateway.jobs.records import JobKind, JobOutcome
from voxfleet_gateway.jobs.stored_transcript import StoredTranscript, from_stored, to_stored
from voxfleet_gateway.schemas.transcription import TranscriptionForm
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.formats import TranscriptFormat
from voxfleet_shared.messages import AsrArchitecture
from voxfleet_shared.transcription import DecodedText, Scores, Word


class MinimalRecogniser:
    times_words = True
    takes_embeddings = False
    varies_names = False

    def chunker(self, window_seconds, vad):
        return VadChunker(window_seconds, vad or VadOptions())

    def transcribe(self, client, windows, decoding):
        async def decode(window):
            reply = await client.decode(window, decoding, TypeAdapter(DecodedText), exact=True)
            yield Hypothesis(window, reply)

        return client.map_windows(decode, windows)


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setitem(RECOGNISERS, "minimal", MinimalRecogniser())
    return served_model(asr="minimal")


def render_all(transcript):
    options = {each: FormatOptions(each, list_words=True) for each in TranscriptFormat}
    return {each: transcript_response(transcript, options[each]).body.decode() for each in options}


def test_every_architecture_has_a_recogniser():
    assert set(RECOGNISERS) == set(AsrArchitecture)


def test_the_recogniser_decides_whether_embeddings_are_taken(model):
    check_takes_embeddings(served_model(asr=AsrArchitecture.LLM))
    with pytest.raises(InvalidRequestError, match="takes no embeddings"):
        check_takes_embeddings(model)


async def test_text_without_scores_reaches_every_format_and_storage(bus, redis_server, model):
    def answer(task, exact):
        words = [
            Word(text=" Good", start=1, end=1.5, probability=0.75),
            Word(text=" day.", start=1.5, end=2, probability=0),
        ]
        return DecodedText(text=" Good day.", language="en", words=words)

    fields = {"response_format": "verbose_json", "timestamp_granularities": ["word"]}
    form = TranscriptionForm.parse({"model": "model", **fields})
    samples = np.concatenate([audio.speak(), audio.silence(5), audio.speak()])
    request = TranscriptionRequest.from_form(form, model)
    transcript = await run_pipeline(bus, redis_server, answer, samples, request)
    assert [passage.scores for passage in transcript.passages] == [None, None]
    assert not transcript.notices

    replies, text = render_all(transcript), "Good day. Good day."
    assert replies["text"] == f"{text}\n"
    assert {json.loads(replies[each])["text"] for each in replies if "json" in each} == {text}
    assert replies["srt"].count("Good day.") == replies["vtt"].count("Good day.") == 2
    verbose = json.loads(replies["verbose_json"])
    assert [word["word"] for word in verbose["words"]] == text.split()
    assert [word["probability"] for word in verbose["words"]] == [0.75, 0] * 2
    assert {json.loads(replies[each])["model"] for each in replies if "json" in each} == {
        model.name
    }
    assert [[each[name] for name in Scores._fields] for each in verbose["segments"]] == [
        [0] * 4
    ] * 2

    stored = StoredTranscript.model_validate_json(to_stored(transcript).model_dump_json())
    outcome = JobOutcome(status="completed", finished_at=0, duration=transcript.seconds)
    assert render_all(from_stored(stored, JobKind.TRANSCRIPTION, outcome, model.name)) == replies
