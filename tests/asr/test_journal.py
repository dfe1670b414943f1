"""A job must resume from an older release's journal. Never change the literals here."""

import hashlib
import json

import numpy as np
import pytest
from pydantic import TypeAdapter

from tests.asr.stubs import served_model
from voxfleet_gateway.asr.chunking import AudioWindow
from voxfleet_gateway.asr.recognisers.base import AsrClient
from voxfleet_gateway.jobs.job import ProgressMeter
from voxfleet_gateway.jobs.journal import Journal, WindowCheckpoint
from voxfleet_gateway.jobs.records import JobProgress
from voxfleet_shared.messages import Priority
from voxfleet_shared.transcription import (
    DecodingFailure,
    DecodingOptions,
    LanguageChanges,
    ScoredText,
    SegmentsDelta,
)

WINDOW = AudioWindow(5, np.zeros(16_000, np.float32), ((1, 30),))
OPTIONS = (
    '{"capability":"transcription","languages":[],"prompt":"","keywords":[],"temperature":0.0,'
    '"with_words":false,"with_logprobs":false}'
)
TEXT = (
    '{"text":" Hi.","language":"en","language_probability":0.9,'
    '"words":[{"text":" Hi.","start":0.1,"end":0.5,"tokens":[7]}],"logprobs":[],"temperature":0.4,'
    '"avg_logprob":-0.25,"compression_ratio":1.5,"no_speech_prob":0.01,"flaw":"runaway",'
    '"skipped":[0.5,0.9],"approximate":true}'
)
SEGMENTS = (
    f'{{"tokens":[],"ending":null,"segments":[{TEXT[:-1]},'
    '"start":0.1,"end":0.5,"speaker":"S01","tokens":[7]}]}'
)


@pytest.fixture
def client_with(tmp_path):
    """It has no backend, so it can answer only from the journal."""

    def client_with(key, line):
        checkpoint = WindowCheckpoint(Journal(tmp_path, ProgressMeter(JobProgress())), 1)
        digest = hashlib.sha256(f"5 ((1, 30),) {key}".encode() + WINDOW.samples.tobytes())
        name = hashlib.sha256(digest.hexdigest().encode()).hexdigest()
        (tmp_path / "answers" / name).write_text(f"{line}\nend")
        return AsrClient(None, served_model(), Priority.BACKGROUND, checkpoint)

    return client_with


async def test_a_whole_reply_is_read_and_written_as_before(client_with):
    client = client_with(f"text aaa False {OPTIONS}", TEXT)
    kind = TypeAdapter(ScoredText | LanguageChanges)
    reply = await client.decode(WINDOW, DecodingOptions(may_drop_keywords=True), kind, exact=False)
    assert (reply.failure, reply.scores) == (DecodingFailure.REPETITION, (0.4, -0.25, 1.5, 0.01))
    assert json.loads(kind.dump_json(reply)) == json.loads(TEXT)


async def test_a_streamed_reply_is_read_and_written_as_before(client_with):
    client, kind = client_with(f"segments aaa {OPTIONS}", SEGMENTS), TypeAdapter(SegmentsDelta)
    [delta] = [each async for each in client.stream(WINDOW, DecodingOptions(), kind)]
    assert json.loads(kind.dump_json(delta)) == json.loads(SEGMENTS)


def test_failures_keep_their_stored_values():
    assert list(DecodingFailure) == ["unsure", "sparse", "runaway"]
