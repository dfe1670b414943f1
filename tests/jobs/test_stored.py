"""Jobs on disk."""

import asyncio
import contextlib
import errno
import io
import json
import os
import shutil
import socket
import time
from http.client import HTTPResponse
from urllib.parse import unquote

import numpy as np
import pytest

from tests.jobs.format_1 import FAILED, MEETING, QUEUED, SPEECH, TIMED_SPEECH, TWO_MODELS
from tests.support.encoding import encode_whole
from tests.support.jobs import code_of
from tests.support.stubs import until
from voxfleet_gateway.app import create_app
from voxfleet_gateway.jobs import records
from voxfleet_gateway.jobs.lease import Lease, LeaseState
from voxfleet_gateway.jobs.records import JobHeader, JobOutcome, StoredRequest
from voxfleet_gateway.jobs.speech import estimate_disk_bytes
from voxfleet_gateway.jobs.store import JobStore, make_job_id
from voxfleet_gateway.jobs.stored_transcript import to_stored
from voxfleet_gateway.jobs.views import load_transcript
from voxfleet_gateway.schemas.speech import SpeechFields
from voxfleet_gateway.storage.files import temp_folder
from voxfleet_gateway.storage.volume import Volume
from voxfleet_shared.config import Settings
from voxfleet_shared.errors import DiskFullError
from voxfleet_shared.formats import AudioFormat
from voxfleet_shared.http_server import http_server
from voxfleet_shared.serving import listen


def add(store, data=b"recording"):
    fields = {"kind": "transcription", "model": "asr", "name": "a.wav", "input_bytes": len(data)}
    header = JobHeader(format=1, created_at=time.time(), **fields)
    return store.add(make_job_id(None), header, StoredRequest(fields={}), io.BytesIO(data))


def listed(http, **query):
    return [job["id"] for job in http.get("/v1/jobs", params=query).json()["data"]]


def test_a_stored_transcript_opens(http, backend, stored):
    job = stored(MEETING)
    assert http.get(f"/v1/jobs/{job}").json() == {
        "id": job,
        "object": "job",
        "status": "completed",
        "kind": "transcription",
        "model": "asr",
        "name": "meeting.mp3",
        "response_format": "srt",
        "progress": 1,
        "remaining_seconds": 0,
        "waiting_for": None,
        "created_at": 1700000000,
        "finished_at": 1700000060,
        "expires_at": None,
        "duration": 4,
        "speakers": {"A": "Ada", "B": None},
        "warnings": [{"code": "damaged_audio", "message": "It is cut short."}],
        "error": None,
        "metadata": {},
        "callback": None,
        "keep_audio": False,
        "redact": [],
        "edited": False,
    }
    assert http.get(f"/v1/jobs/{job}/result").text.startswith("1\n00:00:00,500 --> ")
    body = http.get(f"/v1/jobs/{job}/result?response_format=verbose_json").json()
    assert (body["text"], body["language"]) == ("Good morning. Hallo.", "english")
    assert [each["model"] for each in (body, *body["segments"])] == ["asr"] * 3
    assert body["logprobs"] == [{"token": "Good", "bytes": list(b"Good"), "logprob": -0.5}]
    assert [
        (each["tokens"], each["avg_logprob"], each["speaker"]) for each in body["segments"]
    ] == [
        ([2205, 2446, 13], -0.25, "Ada"),
        ([7], -0.5, "B"),
    ]
    rewritten = records.to_json(to_stored(load_transcript(backend.jobs.find(job))))
    assert rewritten.decode() == MEETING["result/transcript.json"]


def test_a_stored_transcript_keeps_its_models_and_word_probabilities(http, backend, stored):
    job = stored(TWO_MODELS)
    result = f"/v1/jobs/{job}/result"
    body = http.get(f"{result}?response_format=verbose_json&timestamp_granularities[]=word").json()
    assert [each["model"] for each in (body, *body["segments"])] == ["备用", "asr", "备用"]
    assert [word.get("probability", "absent") for word in body["words"]] == [0.5, 0, "absent"]
    assert unquote(http.get(result).headers["x-voxfleet-model"]) == "备用"
    rewritten = records.to_json(to_stored(load_transcript(backend.jobs.find(job))))
    assert rewritten.decode() == TWO_MODELS["result/transcript.json"]


def test_the_other_stored_jobs_open(http, backend, stored):
    speech, failed, queued = map(stored, (SPEECH, FAILED, QUEUED))
    assert http.get(f"/v1/jobs/{speech}/result").content == b"sound!"
    assert http.get(f"/v1/jobs/{speech}/result", headers={"range": "bytes=5-"}).content == b"!"
    assert http.get(f"/v1/jobs/{failed}").json()["error"]["message"] == "It broke."
    assert http.get(f"/v1/jobs/{queued}").json()["waiting_for"] == "workers"
    [job] = backend.jobs.pending()
    with job.open_input() as file:
        assert (job.id, job.fields()["model"], file.read()) == (queued, "whisper-1", b"recording")


def test_stored_words_open_in_each_format_and_do_not_count_as_a_fetch(http, stored, tmp_path):
    job = stored(TIMED_SPEECH)

    def fetch(format, **query):
        return http.get(f"/v1/jobs/{job}/result", params={"response_format": format} | query)

    body = fetch("json").json()
    assert body == fetch("verbose_json", **{"timestamp_granularities[]": "word"}).json()
    assert body["words"][1] == {"word": "Good", "start": 1.5, "end": 2}
    assert (body["offsets"], body["duration"]) == ([2, 8, 14], 3)
    assert [each["code"] for each in body["warnings"]] == ["words_estimated"]
    assert fetch("srt").text == (
        "1\n00:00:00,000 --> 00:00:01,000\nTitle\n\n"
        "2\n00:00:01,500 --> 00:00:02,750\nGood morning.\n\n"
    )
    vtt = fetch("vtt", max_line_width=8)
    assert vtt.text.endswith("00:00:01.500 --> 00:00:02.750\nGood\nmorning.\n\n")
    assert vtt.headers["content-type"].startswith("text/vtt")
    assert vtt.headers["x-voxfleet-warnings"] == "words_estimated"
    assert fetch("srt", max_line_width=1).json()["error"]["param"] == "max_line_width"
    assert "json, srt or vtt" in fetch("text").json()["error"]["message"]
    assert http.get(f"/v1/jobs/{job}").json()["expires_at"] is None

    (tmp_path / "jobs" / job / "result" / "words.json").unlink()
    assert code_of(fetch("srt")) == (500, "job_damaged")
    assert fetch("pcm").content == b"sound!"


def test_speech_that_was_stored_without_words_says_so(http, stored):
    response = http.get(f"/v1/jobs/{stored(SPEECH)}/result?response_format=srt")
    assert code_of(response) == (409, "job_has_no_words")


def test_an_idempotency_key_always_names_the_same_job(http, stored):
    job, _ = stored(SPEECH, "job_ba7816bf8f01cfea414140de5dae2223"), stored(SPEECH)
    assert listed(http, idempotency_key="abc") == [job]
    assert listed(http, idempotency_key="abd") == []


def test_names_reach_every_format(http, stored):
    job = f"/v1/jobs/{stored(MEETING)}"

    def speakers(query=""):
        body = http.get(f"{job}/result?response_format=diarized_json{query}").json()
        return [segment["speaker"] for segment in body["segments"]]

    named = http.patch(job, json={"speakers": {"B": "Zoë"}})
    assert named.json()["speakers"] == {"A": "Ada", "B": "Zoë"}
    assert (speakers(), speakers("&names=false")) == (["Ada", "Zoë"], ["A", "B"])
    for kind in ("text", "srt", "vtt", "json", "verbose_json"):
        assert "Zoë" in http.get(f"{job}/result?response_format={kind}").text
    http.patch(job, json={"speakers": {"A": None}})
    assert speakers() == ["A", "Zoë"]


@pytest.mark.parametrize("names", [{"C": "Cy"}, {"A": 3}, {"A": ""}, ["Ada"]])
def test_bad_names_change_nothing(http, stored, names):
    job = f"/v1/jobs/{stored(MEETING)}"
    assert http.patch(job, json={"speakers": names}).status_code == 400
    assert http.get(job).json()["speakers"] == {"A": "Ada", "B": None}


@pytest.mark.parametrize("query", ["response_format=docx", "max_line_width=1", "colour=red"])
def test_a_bad_parameter_is_named_and_is_no_fetch(http, stored, query):
    job = f"/v1/jobs/{stored(MEETING)}"
    assert http.get(f"{job}/result?{query}").json()["error"]["param"] == query.partition("=")[0]
    assert http.get(job).json()["expires_at"] is None


def test_pages_survive_deletion(http, backend):
    jobs = [add(backend.jobs).id for _ in range(5)][::-1]
    page = http.get("/v1/jobs?limit=2").json()
    assert (page["first_id"], page["last_id"], page["has_more"]) == (*jobs[:2], True)
    assert listed(http, after=jobs[1], limit=2) == jobs[2:4]
    http.delete(f"/v1/jobs/{jobs[1]}")
    assert listed(http, status="cancelled") == [jobs[1]]
    http.delete(f"/v1/jobs/{jobs[1]}")
    assert listed(http, after=page["next"]) == jobs[2:]
    assert not http.get("/v1/jobs?limit=4").json()["has_more"]


def test_retention_spares_what_nobody_has_fetched(http, backend, stored, tmp_path):
    unfetched, fetched, long_ago, _, queued = map(stored, (*[MEETING] * 3, FAILED, QUEUED))
    for job in (fetched, long_ago):
        http.get(f"/v1/jobs/{job}/result")
    os.utime(tmp_path / "jobs" / long_ago / "fetched", (1700000100, 1700000100))
    backend.jobs.sweep()
    assert set(listed(http)) == {unfetched, fetched, queued}
    assert http.get(f"/v1/jobs/{fetched}").json()["expires_at"] > time.time() + 6 * 24 * 3600


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (QUEUED | {"job.json": "\0\0"}, "job.json is damaged"),
        (QUEUED | {"job.json": '{"format":2}'}, "this release cannot read"),
        ({"input": "recording"}, "job.json cannot be read"),
        (MEETING | {"result/outcome.json": "[]"}, "outcome.json is damaged"),
    ],
)
def test_a_corrupt_job_is_shown_and_harms_no_other(http, backend, stored, files, cause):
    corrupt, healthy = stored(files), stored(QUEUED)
    backend.jobs.sweep()
    assert [job.id for job in backend.jobs.pending()] == [healthy]
    [shown] = http.get("/v1/jobs?status=failed").json()["data"]
    assert (shown["id"], cause in shown["error"]["message"]) == (corrupt, True)
    assert code_of(http.get(f"/v1/jobs/{corrupt}/result")) == (500, "job_damaged")
    assert http.delete(f"/v1/jobs/{corrupt}").json()["deleted"]
    assert listed(http) == [healthy]


def test_cancelling_never_removes_a_job_or_its_result(http, stored):
    damaged = QUEUED | {"job.json": "{"}
    jobs = [f"/v1/jobs/{stored(files)}" for files in (QUEUED, SPEECH, FAILED, damaged)]
    first, again = ([http.post(f"{job}/cancel").json() for job in jobs] for _ in range(2))
    assert [each["status"] for each in first] == ["cancelled", "completed", "failed", "failed"]
    assert first == again == [http.get(job).json() for job in jobs]
    assert http.get(f"{jobs[1]}/result").content == b"sound!"
    assert code_of(http.post(f"/v1/jobs/{make_job_id(None)}/cancel")) == (404, "job_not_found")


def test_the_first_ending_stands(backend):
    job = add(backend.jobs)
    assert job.cancel()
    job.is_pending = lambda: True  # As for a gateway that looked just before.
    with temp_folder(job.folder) as temp:
        assert not job.end(JobOutcome(status="completed", finished_at=1), temp)
    assert job.outcome().status == "cancelled"


def test_speech_needs_disk_space_for_its_pauses_and_speed_in_its_format():
    def megabytes(text, **fields):
        return (
            estimate_disk_bytes(
                SpeechFields.parse({"model": "a", "voice": "b", "input": text} | fields)
            )
            / 1e6
        )

    pauses, prose = "Go." + "[pause:60s]" * 10, "word " * 2000
    assert megabytes(pauses, response_format="wav") == pytest.approx(28.8, abs=0.1)
    assert megabytes(pauses, response_format="mp3") == pytest.approx(4.8, abs=0.1)
    assert 30 < megabytes(prose) < megabytes(prose, speed=0.5) < megabytes("1234 " * 2000)
    # A model that slows down by itself makes the journal longer too.
    assert megabytes(prose, speed=0.25) == pytest.approx(4 * megabytes(prose), rel=0.01)
    slow = f'<speak><prosody rate="50%">{prose}</prosody></speak>'
    assert megabytes(slow) == pytest.approx(megabytes(prose, speed=0.5), rel=0.01)
    wav = {"response_format": "wav"}
    assert megabytes("# Go.\n" * 100, **wav) - megabytes("Go. " * 100, **wav) > 99 * 0.7 * 0.048
    assert megabytes('Go.<break time="60s"/>Go.', **wav) > 60 * 0.048
    hindi = "आज मौसम बहुत अच्छा है और हम बाहर जाएंगे।"  # Kokoro's slowest voice takes under 4.5 s.
    assert megabytes(hindi, **wav) > 4.5 * 0.048 * (1 + 4 / 3)


def test_speech_needs_disk_space_for_what_the_lexicon_makes_of_it():
    def estimate(text, fleet=(), **fields):
        given = {"model": "a", "voice": "b", "input": text} | fields
        return estimate_disk_bytes(SpeechFields.parse(given), dict(fleet))

    reading = "a much longer reading of 12 words"
    written_out = estimate(f"{reading} " * 2000)
    assert estimate("x " * 2000, lexicon={"x": reading}) == written_out
    assert estimate("x " * 2000, {"x": reading}) == written_out
    assert estimate("x " * 2000, {"x": reading}, lexicon={"x": "y"}) == estimate("y " * 2000)


@pytest.mark.parametrize("format", AudioFormat)
@pytest.mark.parametrize("has_size", [True, False])
@pytest.mark.parametrize("samples", [700, 77_777])
def test_speech_that_was_cut_short_is_refused(http, stored, tmp_path, format, has_size, samples):
    file = io.BytesIO()
    encode_whole(format, [np.random.default_rng(0).random(samples, np.float32)], file)
    audio = file.getvalue()
    header = json.loads(SPEECH["job.json"]) | {"result_options": {"response_format": format}}
    outcome = {"status": "completed", "finished_at": 1, "duration": samples / 24_000}
    outcome |= {"speech_bytes": len(audio)} if has_size else {}
    texts = {"job.json": header | {"work_bytes": 1}, "result/outcome.json": outcome}
    job = stored({name: json.dumps(content) for name, content in texts.items()})

    def fetched(size):
        (tmp_path / "jobs" / job / "result" / "speech").write_bytes(audio[:size])
        return http.get(f"/v1/jobs/{job}/result")

    # Without the size, a cut inside a compressed file's last packets cannot be seen.
    cuts = [len(audio) - 1] if has_size else [len(audio) * 9 // 10] if samples > 700 else []
    for size in (0, 20, *cuts):
        assert code_of(fetched(size)) == (500, "job_damaged")
    assert http.get(f"/v1/jobs/{job}").json()["expires_at"] is None
    assert fetched(len(audio)).content == audio


@pytest.mark.parametrize(
    ("method", "span", "is_fetch"),
    [
        ("GET", "0-0", False),
        ("GET", "-1", False),
        ("GET", "0-0,5-5", False),
        ("GET", "9-", False),
        ("HEAD", "0-", False),
        ("GET", "0-", True),
        ("GET", None, True),
    ],
)
def test_only_a_whole_download_starts_the_expiry(http, stored, method, span, is_fetch):
    job = f"/v1/jobs/{stored(SPEECH)}"
    http.request(method, f"{job}/result", headers={"range": f"bytes={span}"} if span else {})
    assert bool(http.get(job).json()["expires_at"]) == is_fetch


@pytest.mark.parametrize("size", [50_000, 32 << 20])
@pytest.mark.parametrize("connection", ["keep-alive", "close"])
async def test_a_broken_download_starts_no_expiry(backend, stored, size, connection):
    job = stored(SPEECH | {"result/speech": "s" * size})
    app, answered = create_app(backend), asyncio.Event()

    async def watched(scope, receive, send):
        await app(scope, receive, send)
        answered.set()

    async def download(wanted):
        answered.clear()
        with socket.create_connection(listener.getsockname()) as client:
            head = f"GET /v1/jobs/{job}/result HTTP/1.1\r\nHost: localhost\r\n"
            client.sendall(f"{head}Connection: {connection}\r\n\r\n".encode())
            with contextlib.closing(HTTPResponse(client)) as reply:
                await asyncio.to_thread(lambda: (reply.begin(), reply.read(wanted)))
                if size < 1 << 16:  # All of it fits in the socket's buffers.
                    await answered.wait()
        await answered.wait()

    fetched = backend.jobs.folder_of(job) / "fetched"
    with listen("127.0.0.1", 0) as listener:
        async with http_server(watched, listener, backend.settings):
            await download(1024)
            await until(lambda: not fetched.exists())
            await download(None)
    assert fetched.exists()


async def test_a_download_that_stalls_for_good_starts_no_expiry(backend, stored, monkeypatch):
    monkeypatch.setattr("voxfleet_shared.connections._LINGER_S", 0.1)
    job, app = stored(SPEECH | {"result/speech": "s" * 500_000}), create_app(backend)
    request = f"GET /v1/jobs/{job}/result HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"
    answered = asyncio.Event()

    async def watched(scope, receive, send):
        await app(scope, receive, send)
        answered.set()

    with listen("127.0.0.1", 0) as listener, socket.socket() as client:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 14)
        settings = backend.settings.model_copy(update={"stall_timeout_s": 1})
        async with http_server(watched, listener, settings):
            client.connect(listener.getsockname())
            client.sendall(request.encode())
            await answered.wait()
            await until(lambda: not (backend.jobs.folder_of(job) / "fetched").exists())


@pytest.mark.parametrize("name", ["after", "idempotency_key", "status", "limit", "x" * 999])
def test_a_long_parameter_is_refused_in_few_words(http, name):
    response = http.get("/v1/jobs", params={name: "x" * 5000})
    assert (response.status_code, len(response.text) < 500) == (400, True)


def test_lists_and_names_have_limits(http, stored):
    job = f"/v1/jobs/{stored(MEETING)}"
    refusals = [
        http.get("/v1/jobs", params={"status": ["queued"] * 21}),
        http.patch(job, json={"speakers": dict.fromkeys(map(str, range(1001)), 1)}),
        http.patch(job, json={"speakers": {"A" * 5000: "Ada"}}),
        http.patch(job, json={"speakers": {"A": "a" * 5000}}),
        http.get(f"{job}/result", params={"max_line_width": "9" * 5000}),
        http.get(f"{job}/result", params={"timestamp_granularities": ["word"] * 500}),
    ]
    assert [(it.status_code, len(it.text) < 500) for it in refusals] == [(400, True)] * 6
    assert "at most 1,000" in refusals[1].text


def test_speech_is_accepted_and_resumed_only_with_space_to_finish(backend, tmp_path, monkeypatch):
    def speech(created_at, megabytes):
        fields = {"kind": "speech", "model": "voice", "name": "", "work_bytes": megabytes << 20}
        header = JobHeader(format=1, created_at=created_at, **fields)
        return backend.jobs.add(make_job_id(None), header, StoredRequest(fields={}), None)

    free = (backend.settings.jobs.min_free_mb + 3) << 20
    usage = shutil.disk_usage(tmp_path)._replace(free=free)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(DiskFullError, match="needs 5"):
        speech(1, 4)
    first, second = speech(1, 2), speech(2, 2)
    assert all(Lease(job.work, LeaseState()).take() for job in (first, second))
    backend.jobs.check_space_to_finish(first)
    with pytest.raises(DiskFullError):
        backend.jobs.check_space_to_finish(second)
    (second.work / "answers").mkdir()
    (second.work / "answers" / "chunk").write_bytes(bytes(1 << 20))
    backend.jobs.check_space_to_finish(second)


def test_a_full_disk_refuses_the_new_job_and_harms_no_old_one(
    http, backend, stored, tmp_path, monkeypatch
):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    meeting, queued = stored(MEETING), stored(QUEUED)
    settings = Settings(data_dir=tmp_path, jobs={"min_free_mb": 1 << 40})
    with pytest.raises(DiskFullError, match="min_free_mb"):
        add(JobStore(settings, Volume(settings)))
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(DiskFullError, match="No space left"):
        add(backend.jobs)
    renaming = http.patch(f"/v1/jobs/{meeting}", json={"speakers": {"A": "Al"}})
    assert code_of(renaming) == (507, "insufficient_storage")
    assert {path.name for path in (tmp_path / "jobs").iterdir()} == {meeting, queued}
    assert "Ada" in http.get(f"/v1/jobs/{meeting}/result").text
    usage = shutil.disk_usage(tmp_path)._replace(free=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert http.get(f"/v1/jobs/{queued}").json()["waiting_for"] == "disk"
    assert http.delete(f"/v1/jobs/{queued}").json()["deleted"]


def test_cancelling_on_a_full_disk_frees_its_own_space(http, stored, tmp_path, monkeypatch):
    def full_until_freed(_):
        if (tmp_path / "jobs" / job / "input").exists():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    job = stored(QUEUED)
    monkeypatch.setattr(os, "fsync", full_until_freed)
    assert http.post(f"/v1/jobs/{job}/cancel").json()["status"] == "cancelled"
