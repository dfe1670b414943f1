"""The data directory: quotas, an unmounted volume, and the cost of a large index."""

import asyncio
import errno
import io
import os
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest
from starlette.testclient import TestClient

from tests.support.jobs import code_of
from voxfleet_gateway.app import create_app
from voxfleet_gateway.backend.api_keys import Grant
from voxfleet_gateway.jobs import records
from voxfleet_gateway.jobs.records import JobHeader, StoredRequest
from voxfleet_gateway.jobs.store import JobBackend, make_job_id
from voxfleet_gateway.storage import index
from voxfleet_gateway.storage.records import Record
from voxfleet_shared.config import MB, Settings
from voxfleet_shared.errors import DiskFullError, QuotaError, UnavailableError

KEYS = {"red": "red-key", "blue": "blue-key"}
RECORD_STORES = ["clips", "spoken_replies", "voices", "consents"]
KINDS = [*RECORD_STORES, "secrets", "jobs"]


@pytest.fixture
def start(tmp_path):
    """A gateway's backend. All share one data directory."""
    folders = {"data_dir": tmp_path / "disk" / "data", "cache_dir": tmp_path / "cache"}
    return lambda **given: JobBackend(
        Settings(redis_url=f"unix://{tmp_path}/none", **folders, **given)
    )


def add_job(backend, size=1, key=None):
    fields = {"kind": "transcription", "model": "asr", "name": "a.wav", "input_bytes": size}
    header = JobHeader(format=1, created_at=time.time(), **fields)
    return backend.jobs.add(
        make_job_id(key), header, StoredRequest(fields={}), io.BytesIO(bytes(size))
    )


async def store(backend, kind, size=1, name="Ada"):
    if kind == "jobs":
        return await asyncio.to_thread(add_job, backend, size)
    if kind == "secrets":
        grant = Grant(backend.key, {"instructions": "a" * size})
        return await backend.keyring.new_secret(grant, int(time.time()) + 60)
    records = getattr(backend.records, kind)
    return await records.add(
        Record(records.new_id(), {"name": name}, {"a": np.zeros(size, np.uint8)})
    )


def listed(http, **query):
    return [job["id"] for job in http.get("/v1/jobs", params=query).json()["data"]]


@pytest.mark.parametrize("kind", KINDS)
async def test_every_write_counts_against_its_own_key_on_every_gateway(start, kind):
    first, second = (start(keys=KEYS, max_storage_mb=1).by_key for _ in range(2))
    await store(second["red"], "voices")
    await store(first["red"], kind, MB // 2)
    for gateway in (first, second, start(keys=KEYS, max_storage_mb=1).by_key):
        for other in KINDS:
            with pytest.raises(QuotaError, match="max_storage_mb"):
                await store(gateway["red"], other, MB // 2)
    await store(first["blue"], kind, MB // 2)
    await store(first["default"], kind, MB // 2)


@pytest.mark.parametrize("kind", KINDS)
async def test_every_write_leaves_the_reserve(start, kind):
    with pytest.raises(DiskFullError, match="min_free_mb"):
        await store(start(jobs={"min_free_mb": 1 << 40}), kind)


async def test_concurrent_writes_cannot_pass_the_quota_together(start):
    backend = start(max_storage_mb=1)
    writes = (store(backend, kind, MB // 3) for kind in KINDS * 2)
    results = await asyncio.gather(*writes, return_exceptions=True)
    assert sum(not isinstance(each, QuotaError) for each in results) == 2


async def test_quota_is_freed_and_a_full_key_can_still_rename(start):
    backend = start(max_storage_mb=1, embedding_ttl_s=1e-3)
    records, consent = backend.records.consents, await store(backend, "consents", MB - 4000)
    await records.add(Record(consent.id, {"name": "Bo"}, consent.tensors))
    await records.remove(consent.id)
    (await store(backend, "jobs", MB * 3 // 4)).cancel()
    backend.jobs.sweep()
    clips = backend.records.clips
    await clips.add(Record(clips.new_id(), {"expires_at": "1"}, {"a": np.zeros(MB * 3 // 32)}))
    clips.sweep()
    await store(backend, "voices", MB * 3 // 4)


async def test_on_a_small_disk_a_key_leaves_half_to_the_others(start, monkeypatch):
    def usage(folder):
        used = sum(path.stat().st_size for path in folder.rglob("*.safetensors"))
        return real._replace(free=(128 + 10) * MB - used)

    real = shutil.disk_usage("/")
    monkeypatch.setattr(shutil, "disk_usage", usage)
    keys = start(keys=KEYS | {"big": {"key": "big-key", "max_storage_mb": 100}}).by_key
    await store(keys["red"], "voices", 4 * MB)
    with pytest.raises(QuotaError, match="half of the disk space"):
        await store(keys["red"], "voices", 2 * MB)
    await store(keys["blue"], "voices", 2 * MB)
    await store(keys["big"], "voices", 3 * MB)


async def test_voices_are_limited_in_number_and_found_by_name_on_every_gateway(start):
    first, second = start(max_voices=2), start(max_voices=2)
    older, newer = [await store(each, "voices") for each in (first, second)]
    with pytest.raises(QuotaError, match="max_voices"):
        await store(first, "voices")
    assert (await first.records.voices.find_by_name("Ada")).id == newer.id
    await second.records.voices.add(Record(newer.id, {**newer.fields, "name": "Bo"}))
    assert (await first.records.voices.find_by_name("Ada")).id == older.id
    assert [each.fields["name"] for each in await first.records.voices.all()] == ["Bo", "Ada"]


def test_an_upload_leaves_the_reserve_of_a_disk_that_it_shares(start, tmp_path, monkeypatch):
    def post(size):
        return http.post("/v1/audio/transcriptions", files={"file": ("a.wav", bytes(size))})

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    backend = start(jobs={"min_free_mb": 1 << 40})
    backend.volume.check_mounted()
    http = TestClient(create_app(backend))
    assert code_of(post(2 * MB)) == (507, "insufficient_storage")
    assert post(1000).json()["error"]["param"] == "model"


async def test_nothing_is_lost_or_accepted_while_the_volume_is_away(start, tmp_path):
    backend = start(keys=KEYS, api_key="own-key")
    http = TestClient(create_app(backend), headers={"authorization": "Bearer own-key"})
    job, voice = add_job(backend), await store(backend, "voices")
    (tmp_path / "disk").rename(tmp_path / "away")
    (tmp_path / "disk").mkdir()
    for path in ("jobs", f"jobs/{job.id}", f"jobs/{job.id}/result", "audio/voice_consents"):
        assert code_of(http.get(f"/v1/{path}")) == (503, "service_unavailable")
    uses = [store(each, kind) for kind in KINDS for each in (backend, backend.by_key["red"])]
    for use in (
        *uses,
        *(it(voice.id) for it in (backend.records.voices.find, backend.records.voices.remove)),
    ):
        with pytest.raises(UnavailableError, match="Mount its volume"):
            await use
    assert not await backend.volume.is_ready()
    assert not list((tmp_path / "disk").iterdir())
    (tmp_path / "away").replace(tmp_path / "disk")
    assert await backend.volume.is_ready()
    assert listed(http) == [job.id]


async def test_a_start_without_the_volume_is_distinguished_from_a_fresh_one(
    start, tmp_path, monkeypatch
):
    mounts = {tmp_path / "disk"}
    monkeypatch.setattr(Path, "is_mount", lambda path: path in mounts)
    for _ in range(2):  # Deleting the data directory is not an error.
        add_job(start())
        shutil.rmtree(tmp_path / "disk" / "data")
    mounts.clear()
    with pytest.raises(UnavailableError, match="not mounted"):
        add_job(backend := start())
    assert not list((tmp_path / "disk").iterdir())
    mounts.add(tmp_path / "disk")
    add_job(backend)


@pytest.fixture
def crowded(start, monkeypatch):
    """Two gateways whose folder of cancelled jobs counts as large, with the jobs' ids."""
    monkeypatch.setattr(index, "_ALWAYS_LISTED", 0)
    monkeypatch.setattr(index, "_LISTED_PER_SECOND", 1e-9)
    first, second = start(), start()
    jobs = [add_job(first) for _ in range(12)]
    assert all(job.cancel() for job in jobs)
    for backend in (first, second):
        backend.jobs.sweep()
        backend.volume.bytes_used("default")
    return first, second, [job.id for job in reversed(jobs)]


def test_no_request_or_background_task_reads_the_jobs_that_are_kept(crowded, monkeypatch):
    def reading(path, kind):
        seen.update(set(path.parts) - {"jobs"})
        return read_cached(path, kind)

    first, second, kept = crowded
    http, seen, read_cached = TestClient(create_app(second)), set(), records.read_cached
    listdir = os.listdir
    monkeypatch.setattr(records, "read_cached", reading)
    monkeypatch.setattr(os, "listdir", lambda folder: seen.add(folder.name) or listdir(folder))
    job = add_job(first, key="new")
    assert listed(http, status="queued") == listed(http, idempotency_key="new") == [job.id]
    assert listed(http, limit=1, after=kept[0]) == [kept[1]]
    assert listed(http, status=["completed", "failed", "running"]) == []
    job.cancel()
    assert listed(http, limit=1, status="cancelled") == [job.id]
    second.jobs.sweep()
    assert second.jobs.pending() == []
    assert seen & {"jobs", *kept} == set(kept[:3])


def test_gateways_agree_through_a_rotation_of_the_change_log(crowded, monkeypatch):
    first, second, kept = crowded
    monkeypatch.setattr(index, "_LOG_BYTES", 100)
    http = TestClient(create_app(second))
    for old in kept:
        first.jobs.remove(old)
        new = add_job(first)
        assert listed(http, status="queued", limit=1) == [new.id]
    assert second.volume.bytes_used("default") == first.volume.bytes_used("default")


def test_a_job_that_was_never_logged_is_found(crowded, monkeypatch):
    first, second, _ = crowded
    monkeypatch.setattr(index._ChangeLog, "append", lambda *_: None)
    job = add_job(first)
    monkeypatch.setattr(index, "_LISTED_PER_SECOND", 1e9)
    assert [each.id for each in second.jobs.pending()] == [job.id]


def test_a_job_that_could_not_be_read_for_a_while_is_run(start, monkeypatch):
    def failing(*_):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    job, backend = add_job(start()), start()
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", failing)
        assert backend.jobs.pending() == []
    backend.jobs.sweep()
    assert [each.id for each in backend.jobs.pending()] == [job.id]
