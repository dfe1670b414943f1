"""Redaction with a real recogniser: nothing of an item is in a reply, a file or a log."""

import json
import re

import pytest

from tests.support.audio import silence, speak, upload
from tests.support.fleets import compact_fleet
from tests.support.jobs import accepted, result, submit
from tests.support.processes import wait_until
from tests.support.web_server import web_server
from voxfleet_shared.formats import TranscriptFormat

pytestmark = pytest.mark.survival

CONFIG = {
    "models": {"asr": {"family": "whisper", "source": "openai/whisper-tiny"}},
    "log_level": "debug",
    "bus": {"cache_mb": 0},
    "jobs": {"lease_s": 2},
    "outbound_hosts": ["127.0.0.1"],
    "webhook_secret": "secret",
}
SENTENCES = (
    "Good morning. It begins with four five three nine,",
    "one four eight eight, zero three four three,",
    "six four six seven. Thank you.",
    "Please write to walker at example dot com.",
)
SECRET = re.compile(
    r"walker|example|four five|(?<![\w.:-])(?:4\W{0,2}5\W{0,2}3\W{0,2}9|1488|6467)(?![\w])", re.I
)
FIELDS = {"model": "asr", "language": "en", "redact[]": ["card", "email"]}


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with compact_fleet(tmp_path_factory.mktemp("redacted"), CONFIG) as running:
        yield running


@pytest.fixture(scope="module")
def call():
    """The pauses put each part in a window of its own."""
    return upload(*(part for it in SENTENCES for part in (speak(it), silence(4))))


def assert_masked(text):
    text = text.replace("\\", "")  # Markdown escapes the brackets.
    assert ("[CARD]" in text, "[EMAIL]" in text, SECRET.findall(text)) == (True, True, [])


def written(fleet):
    paths = [*fleet.folder.rglob("*"), *fleet.redis.folder.iterdir()]
    files = (it for it in paths if it.is_file() and it.name != "input")
    return "\n".join(it.read_text(errors="replace") for it in files)


def test_a_request_is_masked_streamed_translated_or_under_asr(fleet, call):
    def post(route, field="file", **fields):
        return fleet.http.post(route, data=FIELDS | fields, files={field: call}).raise_for_status()

    assert len(SECRET.findall(fleet.transcribe(call, "asr").text)) >= 3
    stream = post("/v1/audio/transcriptions", stream="true", **{"include[]": "logprobs"})
    assert_masked(stream.text)
    *deltas, done = map(json.loads, re.findall(r"data: ({.*)", stream.text))
    assert "".join(it["delta"] for it in deltas) == done["text"]
    assert not re.search(r"\d", "".join(it["token"] for it in done["logprobs"]) + done["text"])
    assert_masked(post("/v1/audio/translations").text)
    assert_masked(post("/asr?output=json&word_timestamps=true", "audio_file").text)
    assert not SECRET.findall(written(fleet))


def test_a_job_survives_a_restart_and_writes_nothing_unmasked(fleet, call):
    hints = {"prompt": "It was 4539 1488 0343 6467.", "hotwords": "walker@example.com"}
    with web_server() as web:
        web.replies = {"/hook": [(200, {}, b"")]}
        fields = FIELDS | hints | {"channels": "separate", "callback_url": f"{web.url}/hook"}
        job = accepted(submit(fleet, call, **fields))
        answers = fleet.folder / "data" / "jobs" / job / "work" / "answers"
        wait_until(lambda: [it for it in answers.glob("*") if not it.suffix])
        fleet.processes["gateway"].popen.kill()
        fleet.processes["gateway"].popen.wait()
        assert not SECRET.findall(written(fleet))
        fleet.start_gateway()
        for kind in TranscriptFormat:
            assert_masked(result(fleet, job, response_format=kind).text)
        [event] = wait_until(lambda: web.received)
    assert fleet.metric("voxfleet_job_pieces_total", source="disk")
    assert not SECRET.findall(event.body.decode() + written(fleet))
    assert fleet.http.get(f"/v1/jobs/{job}/audio").status_code == 404
