"""Recordings that invite lost speech, invented words or false warnings, on both default models."""

import json
import re

import pytest

from tests.support import corpus
from tests.support.audio import words
from tests.support.needs import missing

pytestmark = [pytest.mark.accuracy, pytest.mark.parametrize("model", ["whisper-1", "whisper-base"])]

FOLDER = corpus.FOLDER.with_name("faults")
OLD = "She was so old that she only had one eye and one tooth left."
DOOR = "Close the door carefully and return to the house."
GUARD = "You would fall in with some grand guard of the line or the suburbs."
FIGURE = "Such a figure was appropriate to the cedars."
DETAIN = (
    "Detain him on some pretext or other because he is rather difficult to get hold of "
    "and I want to see him. The more proposals, the more credit."
)


@pytest.fixture
def transcribe(fleet, model):
    """Sends a recording with the fields that its row gives."""
    if not FOLDER.is_dir():
        missing(f"the hard recordings are not at {FOLDER}; set SPEECH_CORPUS")
    rows = map(json.loads, (FOLDER / "audio.jsonl").read_text(encoding="utf-8").splitlines())
    fields = {row["audio"]: row["fields"] for row in rows}

    def send(name):
        form = {
            "data": {"model": model} | fields[name],
            "files": {"file": (FOLDER / name).read_bytes()},
        }
        reply = fleet.http.post("/v1/audio/transcriptions", **form).raise_for_status().json()
        return reply | {"codes": [each["code"] for each in reply.get("warnings", ())]}

    return send


def says(text, expected):
    """A model may mishear a word in ten. Any of these faults costs more."""
    return corpus.word_error_rate([expected], [text]) <= 10


@pytest.mark.parametrize(
    ("name", "sentences"),
    [
        ("prompt_invents.wav", [DETAIN]),
        ("prompt_echo.wav", [OLD, DOOR]),
        ("under_music.wav", [OLD]),
        ("quiet_phone_side.wav", [DOOR, OLD, FIGURE, GUARD]),
        ("joined.wav", [OLD, DOOR]),
        ("chained.opus", [OLD, DOOR]),
        ("rate_change.mp3", [OLD, DOOR]),
    ],
)
def test_every_sentence_comes_once_with_no_warning(transcribe, name, sentences):
    reply = transcribe(name)
    assert says(reply["text"], " ".join(sentences)), reply["text"]
    assert not reply["codes"]


def test_speech_on_a_second_track_is_read(transcribe):
    assert says(transcribe("second_track.mkv")["text"], OLD)


def test_both_channels_at_once_suggest_separating_them(transcribe):
    [warning] = transcribe("both_channels.wav")["warnings"]
    assert "channels=separate" in warning["message"]


def test_late_audio_keeps_its_time(transcribe):
    reply = transcribe("late_audio.mkv")
    assert (reply["segments"][0]["start"], reply["codes"]) == (pytest.approx(5.3, abs=0.3), [])


def test_figures_are_not_taken_for_missed_speech(transcribe):
    reply = transcribe("figures.wav")
    assert re.fullmatch(
        r"(\$2\.4|two point four) million.*(0142|zero one four two)\.", reply["text"]
    )
    assert not reply["codes"]


def test_noisy_english_stays_english(transcribe):
    reply = transcribe("../more-speech/speakers/meeting_tst00.flac")
    assert {each["language"] for each in reply["segments"]} == {"en"}


def test_a_word_belongs_to_the_channel_that_spoke_it(transcribe):
    segments = transcribe("bleed.wav")["segments"]
    for speaker, expected in (("A", OLD), ("B", GUARD)):
        assert says(" ".join(it["text"] for it in segments if it["speaker"] == speaker), expected)


def test_identical_channels_are_one(transcribe):
    reply = transcribe("same_channels.wav")
    assert (words(reply["text"]), reply["codes"]) == (words(OLD), ["one_channel"])
