import contextlib

import numpy as np
import pytest

from tests.support import corpus
from tests.support.audio import decode, encode, upload
from tests.support.campplus import fallback_speaker_model
from tests.support.channels import over_the_phone
from tests.support.diarization import (
    dialogue,
    diarization_error_rate,
    speaker_count,
)
from tests.support.needs import recordings
from tests.support.processes import serve

pytestmark = pytest.mark.accuracy

SIX_VOICES = corpus.FOLDER.with_name("faults") / "six_voices.wav"


def turns_in(fleet, file, **fields):
    reply = fleet.transcribe(file, response_format="diarized_json", extra_body=fields)
    return reply.model_dump()["segments"]


def diarize_corpus(fleet, made):
    rows = [row for row in recordings("speakers") if row["made"] == made]
    return [(row["turns"], turns_in(fleet, row["audio"])) for row in rows]


def test_joined_dialogues(fleet):
    results = diarize_corpus(fleet, "joined")
    assert [speaker_count(found) for _, found in results] == [
        speaker_count(turns) for turns, _ in results
    ]
    assert diarization_error_rate(results) <= 2


def test_recorded_conversations(fleet):
    assert diarization_error_rate(diarize_corpus(fleet, "recorded")) <= 20


def test_six_people_with_one_turn_each_get_six_labels(fleet):
    assert speaker_count(turns_in(fleet, SIX_VOICES)) == 6


@pytest.mark.parametrize(("channel", "least_named"), [(np.asarray, 5), (over_the_phone, 0)])
def test_no_stranger_is_named_over_the_phone(fleet, channel, least_named):
    def call(row):
        samples = channel(decode(row["audio"].read_bytes()))
        return "call.wav", encode(samples, codec="pcm_mulaw", output_rate=8000)

    # The channel subspace was fitted to the other folder's readers.
    clips = {}
    for row in sorted(recordings("short", folder=1), key=lambda each: -each["seconds"]):
        clips.setdefault(row["speaker"], []).append(row)
    enrolled, strangers = sorted(clips)[:6], sorted(clips)[6:]
    with contextlib.ExitStack() as stack:
        for name in enrolled:
            form = {"data": {"name": name}, "files": {"file": call(clips[name][0])}}
            speaker = fleet.http.post("/v1/speakers", **form).json()["id"]
            stack.callback(fleet.http.delete, f"/v1/speakers/{speaker}")
        names = {
            reader: {it["speaker"] for it in turns_in(fleet, call(rows[1]), identify=True)}
            & {*enrolled}
            for reader, rows in clips.items()
        }
    assert not any(names[reader] for reader in strangers)
    assert all(names[reader] <= {reader} for reader in enrolled)
    assert sum(bool(names[reader]) for reader in enrolled) >= least_named


def test_the_fallback_tells_six_people_apart_and_names_only_the_enrolled(tmp_path):
    rows = sorted(recordings("short"), key=lambda each: each["seconds"])
    *own, longest = (row["audio"] for row in rows if row["speaker"] == "librispeech-3331")
    reading, _ = dialogue(("Ada", decode(each.read_bytes())) for each in own)
    models = {"asr": {"source": "openai/whisper-base"}, "speaker": fallback_speaker_model()}
    with serve(tmp_path, {"models": models}) as fleet:
        form = {"data": {"name": "Ada"}, "files": {"file": longest.read_bytes()}}
        fleet.http.post("/v1/speakers", **form).raise_for_status()
        named, six = (
            {turn["speaker"] for turn in turns_in(fleet, file, identify=True)}
            for file in (upload(reading), SIX_VOICES)
        )
    assert (named, six) == ({"Ada"}, set("ABCDEF"))


@pytest.mark.parametrize("reader", ["librispeech-3331", "librispeech-1688"])
def test_a_single_reader_has_one_label(fleet, reader):
    rows = [row for row in recordings("short") if row["speaker"] == reader]
    samples, _ = dialogue((reader, decode(row["audio"].read_bytes())) for row in rows)
    assert speaker_count(turns_in(fleet, upload(samples))) == 1
