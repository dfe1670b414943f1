"""How the job runner handles failures, which stub workers provoke."""

import asyncio
import contextlib
import errno
import io
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import numpy as np
import pytest

from tests.support import audio
from tests.support.stubs import LEASE_S, ROLES, running_worker, until, worker_status
from voxfleet_gateway.jobs import backoff, journal
from voxfleet_gateway.jobs.job import Job, ProgressMeter
from voxfleet_gateway.jobs.lease import Lease, LeaseState, read_lease
from voxfleet_gateway.jobs.records import JobHeader, JobProgress, StoredRequest
from voxfleet_gateway.jobs.runner import JobRunner
from voxfleet_gateway.jobs.store import JobBackend, make_job_id
from voxfleet_gateway.jobs.views import load_transcript, view
from voxfleet_shared.bus.keys import ModelStage
from voxfleet_shared.bus.registry import announce
from voxfleet_shared.bus.tensors import TensorStore
from voxfleet_shared.concurrency import background_tasks
from voxfleet_shared.config import Settings
from voxfleet_shared.messages import Encoded, EncodeTask, Role
from voxfleet_shared.transcription import ScoredText, Word

SCORES = {"avg_logprob": 0, "compression_ratio": 1, "no_speech_prob": 0, "temperature": 0}


class Handler:
    batch_size = concurrency = 1

    def __init__(self, handle):
        self._handle = handle

    async def run(self, batch):
        return [await self._handle(batch[0].payload)]


@contextlib.asynccontextmanager
async def workers(bus, limit=100):
    """They answer `limit` windows, and then stall."""
    answered = []

    async def encode(payload):
        name = EncodeTask.model_validate_json(payload).embeddings
        await TensorStore(bus).put(name, {"states": np.zeros(1)})
        return Encoded()

    async def decode(payload):
        await until(lambda: len(answered) < limit)
        answered.append(payload)
        words = [Word(text="Yes.", start=0.5, end=1, tokens=[1])]
        return ScoredText(text="Yes.", words=words, language="en", language_probability=1, **SCORES)

    async def keep_announcing():
        while True:
            for role in ROLES:
                await announce(bus, worker_status(role, role=role), 1)
            await asyncio.sleep(LEASE_S / 3)

    async with (
        running_worker(bus, Handler(encode), ModelStage("model", Role.ENCODER)),
        running_worker(bus, Handler(decode)),
        background_tasks(keep_announcing()),
    ):
        yield answered


@pytest.fixture
async def backend(redis_server, tmp_path):
    times = {"bus": {"lease_s": 1, "worker_wait_s": 0.1}, "jobs": {"lease_s": 1}}
    backend = JobBackend(Settings(redis_url=redis_server.url, data_dir=tmp_path, **times))
    backend.runner = background_tasks(JobRunner(backend).run())
    return backend


def add(backend, windows=1, model="model", other_models=(), data=None, **asked):
    data = data or audio.upload(*[audio.speak(), audio.silence(4)] * windows)[1]
    fields = {"kind": "transcription", "model": model, "name": "a.wav", "input_bytes": len(data)}
    header = JobHeader(format=1, created_at=time.time(), other_models=other_models, **fields)
    request = StoredRequest(fields={"model": model, **asked})
    return backend.jobs.add(make_job_id(None), header, request, io.BytesIO(data))


async def text_of(job):
    await until(job.outcome)
    return load_transcript(job).text


def journal_entries(job):
    return [path for path in (job.work / "answers").glob("*") if not path.suffix]


async def test_a_job_survives_the_loss_of_its_workers_and_redis(backend, bus, redis_server):
    job = add(backend, windows=4)
    async with backend.running(), backend.runner:
        async with workers(bus, limit=3):  # Three are under way at once, in any order.
            await until(lambda: len(journal_entries(job)) == 3 and job.progress().remaining_s)
        await until(lambda: view(backend, job.folder)["status"] == "queued")
        redis_server.kill()
        assert 0 < view(backend, job.folder)["progress"] < 1
        journal_entries(job)[0].write_text("damaged")
        redis_server.start()
        async with workers(bus) as answered:
            assert await text_of(job) == "Yes. Yes. Yes. Yes."
    assert len(answered) == 2
    [used] = (await backend.usage.read(date.min, date.max)).values()
    assert (used.requests, used.audio_seconds) == (1, job.outcome().duration)


async def test_jobs_that_cannot_run_hold_up_no_other(backend, bus):
    unserved = [add(backend, model="absent") for _ in range(4)]
    no_header, no_request, no_input, healthy = (add(backend) for _ in range(4))
    (no_header.folder / "job.json").write_text("{")
    (no_request.folder / "request.json").write_text("{")
    (no_input.folder / "input").write_text("RIFF")
    async with backend.running(), backend.runner, workers(bus):
        assert await text_of(healthy) == "Yes."
        await until(lambda: no_request.outcome() and no_input.outcome())
    assert no_request.outcome().error.code == no_input.outcome().error.code == "job_damaged"
    assert all(job.is_pending() for job in unserved)


async def test_a_job_waits_for_the_speaker_model_that_it_was_accepted_with(backend, bus):
    late, other = add(backend, other_models=["speaker"], diarize=True), add(backend)
    async with backend.running(), backend.runner, workers(bus):
        assert await text_of(other) == "Yes."
        shown = view(backend, late.folder)
    assert (shown["status"], shown["waiting_for"]) == ("queued", "workers")


async def test_a_channel_that_speaks_late_does_not_advance_the_progress(backend, bus, monkeypatch):
    turn = np.r_[audio.speak(), audio.silence(4)]
    early, late = np.tile(turn, 6), np.r_[np.tile(0 * turn, 5), turn]
    job, fractions = add(backend, data=audio.encode([early, late]), channels="separate"), []
    monkeypatch.setattr(
        ProgressMeter, "update", lambda _, fraction, *__, **___: fractions.append(fraction)
    )
    async with backend.running(), backend.runner, workers(bus):
        assert await text_of(job) == " ".join(["Yes."] * 7)
    assert all(fraction <= done / 6 for done, fraction in enumerate(fractions, 1))
    assert max(fractions) > 0.3


@pytest.mark.parametrize(
    ("code", "reason"), [(errno.ENOSPC, "disk"), (errno.EDQUOT, "disk"), (errno.EIO, "storage")]
)
async def test_a_job_that_cannot_write_pauses_and_says_why(backend, bus, monkeypatch, code, reason):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    job = add(backend)
    monkeypatch.setattr(journal, "replace_file", refuse)
    async with backend.running(), backend.runner, workers(bus):
        await until(lambda: view(backend, job.folder)["waiting_for"] == reason)
        monkeypatch.undo()
        assert await text_of(job) == "Yes."


async def test_a_job_whose_recording_stays_unreadable_fails(backend, bus, monkeypatch):
    def refuse(_):  # A file's mode would not stop root.
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))

    job = add(backend)
    monkeypatch.setattr(Job, "open_input", refuse)
    monkeypatch.setattr(backoff, "_MAX_STORAGE_FAILURES", 2)
    async with backend.running(), backend.runner, workers(bus):
        await until(job.outcome)
    error = job.outcome().error
    assert (error.code, "Permission denied" in error.message) == ("job_damaged", True)


async def test_a_job_that_keeps_killing_gateways_fails_alone(backend, bus):
    poison, bystander = add(backend), add(backend)
    for job, deaths in ((poison, 6), (bystander, 2)):
        for _ in range(deaths):
            assert Lease(job.work, read_lease(job.work)).take()
    async with backend.running(), backend.runner, workers(bus):
        assert await text_of(bystander) == "Yes."
        await until(poison.outcome)
    assert "6 gateways in a row died" in poison.outcome().error.message


async def test_a_lease_is_renewed_while_every_shared_thread_is_busy(backend, bus):
    job, free, loop = add(backend), threading.Event(), asyncio.get_running_loop()
    loop.set_default_executor(ThreadPoolExecutor(1))
    async with backend.running(), backend.runner, workers(bus, limit=0):
        await until(lambda: read_lease(job.work).renewed_at)
        with contextlib.ExitStack() as stack:
            stack.callback(free.set)
            loop.run_in_executor(None, free.wait)
            for _ in range(2):  # One may have been under way.
                last = read_lease(job.work)
                await until(lambda last=last: read_lease(job.work) != last)
        assert read_lease(job.work).number == 1


def test_a_lease_has_one_holder(tmp_path):
    first, rival = Lease(tmp_path, LeaseState()), Lease(tmp_path, LeaseState())
    assert (first.take(), rival.take()) == (True, False)
    successor = Lease(tmp_path, read_lease(tmp_path))
    assert (successor.take(), first.renew()) == (True, False)
    first.release()
    successor.remove_older()
    assert (rival.take(), successor.renew()) == (False, True)


def test_only_new_work_sets_the_pace(monkeypatch):
    monkeypatch.setattr(time, "monotonic", iter([0, 100, 110]).__next__)
    meter = ProgressMeter(JobProgress(fraction=0.4, remaining_s=5))
    meter.update(0.5, is_replayed=True)
    assert meter.progress == JobProgress(fraction=0.5)
    meter.update(0.6)
    meter.update(0.55)
    monkeypatch.undo()
    assert (meter.progress.fraction, meter.progress.remaining_s) == (0.6, pytest.approx(40))
