"""The requests of Bazarr, of Speakr and of faster-whisper's clients, against the default fleet."""

import itertools

import numpy as np
import pytest

from tests.support.audio import SENTENCE, silence, speak, tone, upload, words
from tests.support.jobs import accepted, result, submit
from tests.support.speakers import conversation


def raw(*parts):
    return {"audio_file": np.round(np.concatenate(parts) * 2**15).astype("<i2").tobytes()}


def asr(fleet, **query):
    files = {"audio_file": ("a b/é.wav", upload(speak())[1])}
    return fleet.http.post("/asr", params=query, files=files).raise_for_status()


def test_bazarr_gets_the_subtitles_of_v1_from_raw_samples(fleet):
    query = {"task": "transcribe", "language": "en", "output": "srt", "encode": "false"}
    reply = fleet.http.post("/asr", params=query | {"video_file": "/a.mkv"}, files=raw(speak()))
    assert reply.text == fleet.transcribe(upload(speak()), language="en", response_format="srt")
    assert "x-voxfleet-warnings" not in reply.headers
    assert fleet.http.get("/status").json()["version"].startswith("voxfleet ")


def test_the_language_is_that_of_the_first_speech(fleet):
    def detect(*parts):
        return fleet.http.post("/detect-language?encode=false", files=raw(*parts)).json()

    found = detect(silence(31), speak())
    assert (found["language_code"], found["detected_language"]) == ("en", "english")
    assert 0.5 < found["confidence"] <= 1
    assert (detect(silence(1))["language_code"], detect(silence(1))["confidence"]) == ("und", 0)


def test_the_outputs_agree(fleet):
    reply = asr(fleet, output="json", word_timestamps=True)
    assert reply.headers["content-disposition"].endswith('"a%20b%2F%C3%A9.wav.json"')
    [segment], text = reply.json()["segments"], reply.json()["text"]
    assert (words(text), reply.json()["language"]) == (words(SENTENCE), "en")
    assert "".join(word["word"] for word in segment["words"]) == text
    assert asr(fleet).text == f"{text}\n"
    start, end = (round(segment[edge] * 1000) for edge in ("start", "end"))
    assert asr(fleet, output="tsv").text == f"start\tend\ttext\n{start}\t{end}\t{text}\n"


@pytest.mark.accuracy
def test_speakr_gets_numbered_speakers(fleet):
    query = {"encode": True, "task": "transcribe", "output": "json", "min_speakers": 2}
    query |= {"diarize": True, "enable_diarization": True, "hotwords": "Ada, Grace"}
    files = {"audio_file": upload(conversation("woman", "man", "woman")[0])}
    segments = fleet.http.post("/asr", params=query, files=files).json()["segments"]
    turns = [speaker for speaker, _ in itertools.groupby(it["speaker"] for it in segments)]
    assert turns == ["SPEAKER_00", "SPEAKER_01", "SPEAKER_00"]


@pytest.mark.accuracy
def test_a_translation_is_in_english(fleet):
    assert asr(fleet, task="translate", output="vtt").text.startswith("WEBVTT\n\n00:00:00")


@pytest.mark.parametrize(
    ("query", "files", "param"),
    [
        ({"output": "docx"}, {"audio_file": b"1"}, "output"),
        ({"language": "xx"}, {"audio_file": b"1"}, "language"),
        ({}, {"audio_file": b"not audio"}, "audio_file"),
        ({"encode": False}, {"audio_file": b""}, "audio_file"),
        ({}, {"file": b"1"}, "audio_file"),
    ],
)
def test_a_bad_request_names_its_field(fleet, query, files, param):
    reply = fleet.http.post("/asr", params=query, files=files)
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, param)


@pytest.mark.parametrize("route", ["transcriptions", "translations"])
def test_a_job_takes_faster_whispers_fields(fleet, route):
    fields = {"word_timestamps": "true", "vad_filter": "true", "beam_size": "5"}
    job = accepted(submit(fleet, upload(speak()), route=route, **fields))
    reply = result(fleet, job).json()
    assert " ".join(word["word"] for word in reply["words"]) == reply["text"] != ""
    assert [warning["code"] for warning in reply["warnings"]] == ["beam_size_ignored"]
    assert result(fleet, job, response_format="verbose_json").json()["segments"][0]["words"]


@pytest.mark.accuracy
def test_without_the_vad_filter_words_keep_their_times_and_noise_reaches_the_model(fleet):
    def transcribe(*parts, **fields):
        return fleet.transcribe(upload(*parts), extra_body={"word_timestamps": True, **fields})

    def lookups():
        return fleet.metric("voxfleet_embedding_lookups_total")

    reply = transcribe(silence(4), speak(), vad_filter=False)
    assert reply.words[0]["start"] == pytest.approx(4, abs=0.3)
    before = lookups()
    transcribe(tone(3))
    assert lookups() == before
    transcribe(tone(3), vad_filter=False)
    assert lookups() > before
