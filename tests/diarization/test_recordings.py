import pytest

from tests.support import corpus
from tests.support.audio import decode, upload
from tests.support.diarization import dialogue, diarization_error_rate, speaker_count
from tests.support.needs import recordings

pytestmark = pytest.mark.accuracy


def turns_in(fleet, file):
    return fleet.transcribe(file, response_format="diarized_json").model_dump()["segments"]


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
    assert speaker_count(turns_in(fleet, corpus.FOLDER.with_name("faults") / "six_voices.wav")) == 6


@pytest.mark.parametrize("reader", ["librispeech-3331", "librispeech-1688"])
def test_a_single_reader_has_one_label(fleet, reader):
    rows = [row for row in recordings("short") if row["speaker"] == reader]
    samples, _ = dialogue((reader, decode(row["audio"].read_bytes())) for row in rows)
    assert speaker_count(turns_in(fleet, upload(samples))) == 1
