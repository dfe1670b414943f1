"""How the command follows jobs, against a gateway whose answers are scripted."""

import socket

import httpx2
import pytest

from voxfleet.client import FleetClient
from voxfleet.transcription.batch import BatchTranscriber
from voxfleet.transcription.jobs import JobClient
from voxfleet.transcription.outputs import Provenance, plan_outputs
from voxfleet_shared.errors import VoxfleetError
from voxfleet_shared.formats import TranscriptFormat

FETCHED = {
    "id": "job_1",
    "kind": "transcription",
    "status": "completed",
    "progress": 1,
    "remaining_seconds": 0,
    "waiting_for": None,
    "expires_at": 1700000000,
    "warnings": [],
}


def gateway(request, jobs=()):
    if request.url.path == "/v1/jobs":
        return httpx2.Response(200, json={"data": jobs})
    if request.url.path.endswith("/result"):
        return httpx2.Response(200, text="Hello.")
    return httpx2.Response(200, json=FETCHED)


@pytest.fixture
def recording(tmp_path):
    (path := tmp_path / "talk.wav").write_bytes(b"sound")
    return path


async def test_subtitle_options_redo_only_the_subtitles_and_reuse_the_job(recording):
    kinds, asked = [TranscriptFormat.SRT, TranscriptFormat.MARKDOWN], []

    def answer(request):
        asked.extend([dict(request.url.params)] * request.url.path.endswith("/result"))
        assert request.method == "GET"
        return gateway(request, [FETCHED])

    for limits in ({}, {"max_line_width": 20}, {"max_line_width": 20}):
        provenance = Provenance(recording.parent / "records", None, limits)
        files, folder = {recording: recording.relative_to(recording.parent)}, recording.parent
        plans = plan_outputs(files, kinds, None, folder, False, provenance)
        transport = httpx2.MockTransport(answer)
        async with httpx2.AsyncClient(base_url="http://fleet", transport=transport) as client:
            assert await BatchTranscriber(JobClient(client, "", {}, limits), False).run(plans)
    assert asked == [
        {"response_format": "srt"},
        {"response_format": "markdown"},
        {"response_format": "srt", "max_line_width": "20"},
    ]
    assert recording.with_suffix(".md").is_file()


def plan(recording, force=False):
    files, kinds = {recording: recording.relative_to(recording.parent)}, [TranscriptFormat.TEXT]
    provenance = Provenance(recording.parent / "records", None)
    return plan_outputs(files, kinds, None, recording.parent / "out", force, provenance)


async def transcribe(recording, answer, force=False):
    transport = httpx2.MockTransport(answer)
    async with httpx2.AsyncClient(base_url="http://fleet", transport=transport) as client:
        jobs = JobClient(client, "/v1/audio/transcriptions", {})
        return await BatchTranscriber(jobs, force).run(plan(recording, force))


@pytest.mark.parametrize(("force", "changes"), [(False, []), (True, ["DELETE", "POST"])])
async def test_a_fetched_job_is_used_again_unless_forced(recording, force, changes):
    methods = []

    def answer(request):
        methods.append(request.method)
        return gateway(request, [FETCHED])

    assert await transcribe(recording, answer, force)
    assert methods == ["GET", *changes, "GET"]


async def test_force_rewrites_the_files_of_a_corrected_job_and_keeps_it(recording, capsys):
    def answer(request):
        assert request.method == "GET"
        return gateway(request, [FETCHED | {"edited": True}])

    assert await transcribe(recording, answer, force=True)
    assert (recording.parent / "out/talk.txt").read_text() == "Hello."
    assert "job_1 has corrections" in capsys.readouterr().err


async def test_an_unavailable_fleet_is_retried_until_a_deadline(recording, monkeypatch, capsys):
    refusals = [httpx2.Response(503, json={"error": {"message": "No worker."}})] * 3

    def answer(request):
        return refusals.pop() if request.method == "POST" and refusals else gateway(request)

    monkeypatch.setattr("voxfleet.transcription.jobs._MAX_POLL_S", 0)
    with monkeypatch.context() as patch:
        patch.setattr("voxfleet.transcription.jobs._RETRY_DEADLINE_S", -1)
        assert not await transcribe(recording, answer)
    assert "No worker." in capsys.readouterr().err
    assert await transcribe(recording, answer)


async def test_a_frozen_gateway_times_out(recording, monkeypatch):
    monkeypatch.setattr("voxfleet.transcription.jobs._POLL_TIMEOUT_S", 0.01)
    monkeypatch.setattr("voxfleet.transcription.jobs._RETRY_DEADLINE_S", -1)
    with socket.create_server(("127.0.0.1", 0)) as frozen:
        async with FleetClient(f"http://127.0.0.1:{frozen.getsockname()[1]}") as client:
            assert client.timeout.read
            with pytest.raises(VoxfleetError, match="lost the connection"):
                await JobClient(client, "", {}).find(recording)


async def test_a_recording_that_grows_after_its_upload_is_not_done(recording, capsys):
    def answer(request):
        if request.method == "POST":
            recording.write_bytes(b"sound, and more of it")
        return gateway(request)

    assert await transcribe(recording, answer)
    assert "has changed" in capsys.readouterr().err
    assert plan(recording)[0].targets
    assert await transcribe(recording, gateway)
    assert not plan(recording)[0].targets
