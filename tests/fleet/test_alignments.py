"""POST /v1/audio/alignments, with a real recogniser."""

import base64
import codecs

import pytest

from tests.support import jobs
from tests.support.alignment import joined_reading
from tests.support.audio import speak, upload
from tests.support.needs import recordings
from tests.support.usage import usage_during
from voxfleet_shared.formats import MAX_SCRIPT_CHARS

ROUTE = "/v1/audio/alignments"
SPOKEN = "Zoë paid 25 dollars for the “grey” bicycle."
UNSPOKEN = "Nobody ever read this paragraph aloud."
SCRIPT = f"{SPOKEN}\r\n\r\n{UNSPOKEN}\r\n"


@pytest.fixture(scope="module")
def audio():
    return upload(speak("Zoey paid twenty five dollars for the gray bicycle."))


@pytest.fixture(scope="module")
def reply(fleet, audio):
    with usage_during(fleet) as usage:
        response = fleet.http.post(ROUTE, data={"text": SCRIPT}, files={"file": audio})
    assert response.headers["x-voxfleet-warnings"] == "text_unspoken"
    assert [counts["requests"] for counts in usage.values()] == [1]
    return response.json()


def test_a_file_and_a_text_are_enough(reply):
    assert [word["word"] for word in reply["words"]] == SPOKEN.split()
    [passage] = reply["unspoken"]
    assert (passage["text"], passage["offset"]) == (UNSPOKEN, SCRIPT.index(UNSPOKEN))


@pytest.mark.parametrize(
    ("filename", "data"),
    [
        ("script.txt", SCRIPT.encode("utf-8-sig")),
        ("script.txt", codecs.BOM_UTF16_BE + SCRIPT.encode("utf-16-be")),
        (None, SCRIPT.encode("utf-16")),  # As from curl -F "text=<script.txt".
    ],
    ids=["bom", "utf-16", "utf-16-field"],
)
def test_the_text_may_be_saved_in_any_way(fleet, audio, reply, filename, data):
    assert fleet.http.post(ROUTE, files={"file": audio, "text": (filename, data)}).json() == reply


def test_subtitles_follow_their_options(fleet, audio):
    fields = {"text": SCRIPT, "response_format": "srt", "max_line_width": 20, "max_line_count": 1}
    body = fields | {"input_audio": {"data": base64.b64encode(audio[1]).decode()}}
    lines = fleet.http.post(ROUTE, json=body).text.splitlines()[2::4]
    assert " ".join(lines) == SPOKEN
    assert max(map(len, lines)) <= 20


def test_a_job_gives_the_same_and_can_be_corrected(fleet, audio, reply):
    fields = {"text": SCRIPT, "background": "true"}
    job = jobs.accepted(fleet.http.post(ROUTE, data=fields, files={"file": audio}))
    assert jobs.result(fleet, job).json() == reply
    assert jobs.state(fleet, job)["kind"] == "alignment"
    edits = [{"find": "bicycle", "replace": "bike"}]
    fleet.http.patch(f"/v1/jobs/{job}", json={"edits": edits}).raise_for_status()
    assert jobs.result(fleet, job).json()["unspoken"] == reply["unspoken"]
    assert "“grey” bike." in jobs.result(fleet, job, response_format="vtt").text
    fleet.http.delete(f"/v1/jobs/{job}")


@pytest.mark.parametrize(
    ("parts", "status", "cause"),
    [
        ([], 400, "missing"),
        ([("a.txt", b"")], 400, "is empty"),
        ([("a.txt", b"\xef\xbb\xbf\r\n")], 400, "is empty"),
        ([(None, b"... ?")], 400, "no words"),
        ([("a.txt", "Zoë".encode("cp1252"))], 400, "UTF-8 or UTF-16"),
        ([("a.txt", "Zoe".encode("utf-16-le"))], 400, "byte order mark"),
        ([(None, b"One."), ("a.txt", b"Two.")], 400, "one text"),
        ([(None, b"a" * (MAX_SCRIPT_CHARS + 1))], 400, "000 characters"),
        ([("a.txt", b"a" * 5 * MAX_SCRIPT_CHARS)], 413, "1,000,000 characters"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_text_is_refused_before_the_audio_is_read(fleet, parts, status, cause):
    files = [("file", ("a.wav", b"not audio")), *(("text", part) for part in parts)]
    response = fleet.http.post(ROUTE, files=files)
    error = response.json()["error"]
    assert (response.status_code, error["param"]) == (status, "text")
    assert cause in error["message"]


def test_another_format_is_refused_with_the_valid_ones(fleet, audio):
    fields = {"text": "Hi", "response_format": "json"}
    response = fleet.http.post(ROUTE, data=fields, files={"file": audio})
    assert "verbose_json, srt, vtt" in response.json()["error"]["message"]


def test_redaction_is_refused_and_not_ignored(fleet, audio):
    response = fleet.http.post(ROUTE, data={"text": "1", "redact[]": "card"}, files={"file": audio})
    assert jobs.code_of(response) == (400, "unsupported_parameter")


@pytest.mark.accuracy
def test_each_word_is_in_its_utterance_and_the_missing_paragraph_is_reported(fleet):
    recordings("short")
    reading = joined_reading(60)
    files = {"file": upload(reading.samples)}
    score = reading.score(fleet.http.post(ROUTE, data={"text": reading.script}, files=files).json())
    assert (score.misplaced, score.is_reported, score.lost) == (0, True, 0)
