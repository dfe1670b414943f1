"""Redaction where no worker is needed: refusals, corrections and the journal."""

import pytest
from pydantic import TypeAdapter
from starlette.testclient import WebSocketDenialResponse

from tests.asr.stubs import served_model
from tests.jobs.format_1 import MEETING
from voxfleet_gateway.asr.redaction.pipeline import check_redaction
from voxfleet_gateway.asr.request import TranscriptionRequest
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.jobs.job import ProgressMeter
from voxfleet_gateway.jobs.journal import Journal
from voxfleet_gateway.jobs.records import JobProgress
from voxfleet_gateway.schemas.wyoming import TranscribeData
from voxfleet_shared.config import Settings
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.formats import RedactionKind
from voxfleet_shared.transcription import DecodingOptions

REDACTED = MEETING | {"job.json": MEETING["job.json"][:-1] + ',"redact":["card","email"]}'}
CARD = {"redact": "card"}


def stored_bytes(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def test_a_request_that_would_not_be_redacted_is_refused(http, stored):
    job, form = f"/v1/jobs/{stored(MEETING)}", {"model": "any"}
    file, asr_file = {"file": b"RIFF"}, {"audio_file": b"RIFF"}
    chat = form | {"messages": [{"role": "user", "content": "Hi."}]}
    kept = form | CARD | {"background": "true", "keep_audio": "true"}
    replies = [
        http.post("/v1/audio/transcriptions", data=kept, files=file),
        http.post("/v1/audio/transcriptions", params=CARD, data=form, files=file),
        http.post("/v1/audio/translations", data=form | {"redact[card]": "true"}, files=file),
        http.post("/v1/chat/completions", json=chat | CARD),
        http.post("/v1/audio/speech", json=form | CARD | {"input": "Hi.", "voice": "alloy"}),
        http.post("/asr", params={"redcat": "card"}, files=asr_file),
        http.post("/asr", params={"Redaction": "card"}, files=asr_file),
        http.post("/asr", params=CARD, data={"redact": "phone"}, files=asr_file),
        http.post("/detect-language", params=CARD, files=asr_file),
        http.get(f"{job}/result", params=CARD),
        http.patch(job, json=CARD),
    ]
    assert [(it.status_code, "redact" in it.text) for it in replies] == [(400, True)] * len(replies)
    with pytest.raises(WebSocketDenialResponse) as denial:
        http.websocket_connect("/v1/realtime?redact=card").__enter__()
    assert "redact" in denial.value.text
    with pytest.raises(InvalidRequestError, match="redact"):
        TranscribeData.parse(CARD)


def test_what_is_typed_into_a_redacted_job_is_masked(http, stored, tmp_path):
    job = f"/v1/jobs/{stored(REDACTED)}"
    edits = [
        {"find": "morning", "replace": "4111 1111 1111 1111"},
        {"start": 3, "end": 3.5, "text": "It is ann@example.org."},
    ]
    assert http.patch(job, json={"edits": edits}).json()["redact"] == ["card", "email"]
    text = http.get(f"{job}/result?response_format=text").text
    assert text == "Ada: Good [CARD].\nB: It is [EMAIL].\n"
    assert not any(it in stored_bytes(tmp_path) for it in (b"4111", b"example"))
    http.patch(job, json={"edits": [{"find": "[CARD]", "replace": "day"}]})
    assert "Good day." in http.get(f"{job}/result").text


async def test_an_encrypted_journal_replays_and_shows_no_text(tmp_path):
    replies = ["4111 1111", "redone"]

    async def work():
        yield replies.pop(0)

    async def run():
        journal = Journal(tmp_path, ProgressMeter(JobProgress()), is_encrypted=True)
        return [it async for it in journal.cached("key", TypeAdapter(str), work, lambda: 1)]

    assert await run() == await run() == ["4111 1111"]
    [path] = tmp_path.glob("*/*")
    assert b"4111 " not in path.read_bytes()
    path.write_bytes(path.read_bytes()[:-8])
    assert await run() == ["redone"]


async def test_redaction_needs_a_redis_that_saves_nothing_and_a_known_language(redis_server):
    async def check(languages=(), **settings):
        backend = Backend(Settings(redis_url=redis_server.url, **settings))
        request = TranscriptionRequest(
            served_model(),
            decoding=DecodingOptions(languages=languages),
            redact=frozenset({RedactionKind.CARD}),
        )
        async with backend.running():
            try:
                return await check_redaction(backend, request)
            except InvalidRequestError as error:
                return error.message

    assert await check() is None
    assert "'haw'" in await check(("en", "haw"))
    redis_server.client.config_set("save", "3600 1")
    assert "is set to save" in await check(redis_in_memory=True)
    redis_server.client.execute_command("ACL", "SETUSER", "default", "-config")
    assert "set redis_in_memory" in await check()
    assert await check(redis_in_memory=True) is None
