"""Diarization through the API, with the default speaker model."""

import base64
import itertools
import json

import numpy as np
import pytest

from tests.support.audio import RATE, encode, encode_tracks, silence, speak, tone, upload, words
from tests.support.diarization import diarization_error_rate
from tests.support.jobs import accepted, ended, submit
from tests.support.speakers import LINES, conversation

TWO = ("woman", "man", "woman", "man")


def diarize(fleet, file, **fields):
    reply = fleet.transcribe(file, response_format="diarized_json", extra_body=fields)
    return reply.model_dump(warnings=False)


def speakers(reply):
    return [segment["speaker"] for segment in reply["segments"]]


def codes(reply):
    return [warning["code"] for warning in reply.get("warnings", ())]


def data_url(samples):
    return f"data:audio/wav;base64,{base64.b64encode(encode(samples)).decode()}"


@pytest.fixture(scope="module")
def talk():
    return upload(conversation(*TWO)[0])


@pytest.mark.accuracy
def test_three_voices_get_three_labels_and_the_text_is_unchanged(fleet):
    samples, turns = conversation("woman", "man", "british", "man", "woman", "british")
    reply = diarize(fleet, upload(samples))
    # Where a model ends a sentence, and so a segment, differs between processors.
    assert [speaker for speaker, _ in itertools.groupby(speakers(reply))] == list("ABCBAC")
    assert diarization_error_rate([(turns, reply["segments"])]) <= 3
    assert " ".join(segment["text"] for segment in reply["segments"]) == reply["text"]
    assert reply["text"] == fleet.transcribe(upload(samples)).text
    assert not codes(reply)


def test_speakers_appear_in_every_format_when_asked_for(fleet, talk):
    def transcribe_as(format, **options):
        return fleet.transcribe(
            talk, response_format=format, extra_body={"diarize": True}, **options
        )

    assert "\nB: I have read" in transcribe_as("srt")
    assert "\n<v B>I have read" in transcribe_as("vtt")
    assert [line[:3] for line in transcribe_as("text").splitlines()] == ["A: ", "B: "] * 2
    verbose = transcribe_as("verbose_json", timestamp_granularities=["word"])
    assert [verbose.words[0].speaker, verbose.segments[-1].speaker] == ["A", "B"]
    assert [each["speaker"] for each in transcribe_as("json").segments] == list("ABAB")
    assert "B:" not in fleet.transcribe(talk, response_format="srt")


def test_a_stream_has_the_same_segments(fleet, talk):
    *events, done = fleet.transcribe(talk, response_format="diarized_json", stream=True)
    assert [each.model_dump() for each in events[1::2]] == diarize(fleet, talk)["segments"]
    assert "".join(each.delta for each in events[::2]) == done.text


def test_a_job_keeps_its_speaker_model_and_its_fallback(fleet, default_models, talk):
    job = accepted(submit(fleet, talk, diarize="true"))
    assert ended(fleet, job)["speakers"] == {"A": None, "B": None}
    header = fleet.folder / "data" / "jobs" / job / "job.json"
    fallback = ["whisper-base"] * ("parakeet" in default_models)
    assert json.loads(header.read_text())["other_models"] == [*fallback, "speaker"]


def test_a_hint_sets_the_number_of_speakers(fleet, talk):
    assert speakers(diarize(fleet, talk, num_speakers=2)) == list("ABAB")
    assert set(speakers(diarize(fleet, talk, max_speakers=1))) == {"A"}
    assert set(speakers(diarize(fleet, talk, min_speakers=3))) == set("ABC")
    assert codes(diarize(fleet, upload(speak("Good morning.")), num_speakers=2)) == [
        "speaker_count"
    ]


def test_only_enrolled_speakers_get_names(fleet, talk):
    reply = diarize(
        fleet,
        talk,
        known_speaker_names=["Cori", "A"],
        known_speaker_references=[data_url(speak(voice=each)) for each in ("british", "man")],
    )
    assert speakers(reply) == ["B", "A"] * 2
    assert [each["message"] for each in reply["warnings"]] == [
        "No voice matches the reference for 'Cori'."
    ]


def test_a_long_reference_of_studio_quality_is_taken(fleet):
    voice = np.resize(speak(), 29 * RATE)
    clip = encode([voice, voice], output_rate=96_000)
    assert len(clip) > 10 << 20
    reference = f"data:audio/wav;base64,{base64.b64encode(clip).decode()}"
    fields = {"known_speaker_names": ["Ada"], "known_speaker_references": [reference]}
    assert speakers(diarize(fleet, upload(speak()), **fields)) == ["Ada"]


def test_channels_separate_even_one_voice_overlapping_itself(fleet):
    call = np.zeros((2, 12 * RATE), np.float32)
    spoken = LINES[4], LINES[1], LINES[2]  # The first line has "today", which has two spellings.
    for channel, start, line in zip((1, 0, 1), (0, 2, 7), spoken, strict=True):
        call[channel, start * RATE :][: len(speak(line))] = speak(line)
    file = "call.wav", encode(call)
    reply = diarize(fleet, file, channels="separate")
    assert speakers(reply) == list("BAB")
    assert words(reply["text"]) == words(" ".join(spoken))
    assert reply["duration"] == 12
    named = diarize(fleet, file, channels="separate", known_speaker_names=["Agent", "Caller"])
    assert speakers(named) == ["Caller", "Agent", "Caller"]
    assert codes(diarize(fleet, upload(speak()), channels="separate")) == ["one_channel"]


def test_identical_channels_are_transcribed_once(fleet):
    reply = diarize(fleet, ("call.wav", encode([speak(LINES[0])] * 2)), channels="separate")
    assert (words(reply["text"]), codes(reply)) == (words(LINES[0]), ["one_channel"])


def test_a_transcript_warns_of_tracks_and_channels_that_it_may_have_left_out(fleet):
    def transcribe(data):
        fields = {"model": "whisper-1"}
        return fleet.http.post("/v1/audio/transcriptions", files={"file": data}, data=fields).json()

    first, second = speak(LINES[0]), speak(LINES[1])
    reply = transcribe(encode_tracks(tone(3), first))
    assert (words(reply["text"]), codes(reply)) == (words(LINES[0]), ["track_not_read"])
    assert "from audio track 2. The sound on track 1 was not" in reply["warnings"][0]["message"]
    assert "channels_overlap" in codes(transcribe(encode([first, np.resize(second, len(first))])))


def test_silence_has_no_speakers(fleet):
    assert diarize(fleet, upload(silence(2)), num_speakers=2)["segments"] == []


def known(reference, *names):
    return {"known_speaker_names[]": list(names or "x"), "known_speaker_references[]": reference}


@pytest.mark.parametrize(
    ("fields", "param", "message"),
    [
        ({"num_speakers": 0}, "num_speakers", "1"),
        ({"num_speakers": 2, "max_speakers": 3}, "num_speakers", "not both"),
        ({"min_speakers": 3, "max_speakers": 2}, "min_speakers", "exceeds"),
        ({"diarize": "false", "num_speakers": 2}, "diarize", "false"),
        ({"channels": "separate", "num_speakers": 2}, "num_speakers", "a speaker is a channel"),
        (
            {"channels": "separate", "known_speaker_names[]": ["x", "y"]},
            "known_speaker_names",
            "has 1",
        ),
        (known(["AAAA"] * 2, "x", "x"), "known_speaker_names", "same name"),
        (known("AAAA", "x\ny"), "known_speaker_names", "line breaks"),
        (known("AAAA", "x", "y"), "known_speaker_references", "2 names and 1 references"),
        (known("voice.wav"), "known_speaker_references", "data URL"),
        (known("AAAA"), "known_speaker_references", "reference for 'x'"),
        (known(data_url(silence(3))), "known_speaker_references", "under 1 s of speech"),
    ],
)
def test_a_bad_hint_is_explained(fleet, fields, param, message):
    form = {"data": {"model": "whisper-1"} | fields, "files": {"file": upload(silence(1))}}
    reply = fleet.http.post("/v1/audio/transcriptions", **form)
    assert reply.status_code == 400
    assert reply.json()["error"]["param"].startswith(param)
    assert message in reply.json()["error"]["message"]
