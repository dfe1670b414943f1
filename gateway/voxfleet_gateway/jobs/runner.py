"""Finds the jobs that no gateway is running, and runs them. It also starts their callbacks."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NoReturn, TypeVar

import prometheus_client
from opentelemetry.trace import SpanKind

from voxfleet_gateway.backend.usage import hold_usage
from voxfleet_gateway.jobs.backoff import Backoff, WaitReason
from voxfleet_gateway.jobs.callbacks import CallbackSender, Undelivered
from voxfleet_gateway.jobs.job import Job, ProgressMeter
from voxfleet_gateway.jobs.journal import Journal
from voxfleet_gateway.jobs.lease import Lease, LeaseMonitor, LeaseState, read_lease
from voxfleet_gateway.jobs.records import JobKind, JobMessage, JobStatus
from voxfleet_gateway.jobs.speech import run_speech_job
from voxfleet_gateway.jobs.store import JobBackend
from voxfleet_gateway.jobs.transcription import run_transcription_job
from voxfleet_gateway.limits import ConcurrencyLimiter
from voxfleet_gateway.schemas.errors import to_voxfleet_error
from voxfleet_gateway.storage.files import TEMP_GLOB, discard, temp_folder
from voxfleet_shared.concurrency import cancel_all, race
from voxfleet_shared.errors import DamagedJobError, TaskFailedError, UnavailableError
from voxfleet_shared.telemetry import traces
from voxfleet_shared.telemetry.context import RequestContext

log = logging.getLogger(__name__)

T = TypeVar("T")

_ISOLATE_AFTER_CRASHES, _MAX_CRASHES = 2, 6
_STARTS = prometheus_client.Counter("voxfleet_job_starts", "Jobs that were begun or resumed")
_PENDING = prometheus_client.Gauge("voxfleet_jobs_pending", "Jobs that have not ended")


@dataclass(frozen=True)
class _PendingJob:
    job: Job
    lease_state: LeaseState
    backend: JobBackend
    """Scoped to the job's API key."""


class JobRunner:
    def __init__(self, backend: JobBackend) -> None:
        self._backend = backend
        self._store = backend.jobs
        self._config = backend.settings.jobs
        self._tick_s = min(self._config.lease_s / 5, 1)
        self._monitor = LeaseMonitor(self._config.lease_s)
        self._lease_threads = ThreadPoolExecutor(max(2 * self._config.at_once, 1), "lease")
        """Dedicated threads, or a lease would lapse while its renewal queued behind long work."""
        self._running: dict[str, asyncio.Task[None]] = {}
        self._limiter = ConcurrencyLimiter(self._config.at_once)
        self._callbacks = CallbackSender()
        self._backoffs = backend.jobs.backoffs

    async def run(self) -> NoReturn:
        last_error = None
        try:
            while True:
                self._store.changed.clear()
                try:
                    closed = await self._backend.removed_models.refresh()
                    self._schedule(pending := await asyncio.to_thread(self._scan))
                    self._backend.removed_models.release(closed, [it.job.header for it in pending])
                    self._callbacks.schedule(await asyncio.to_thread(self._undelivered))
                    last_error = None
                except UnavailableError as error:
                    if error.message != last_error:
                        log.warning("cannot look for jobs: %s", last_error := error.message)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(self._tick_s):
                        await self._store.changed.wait()
        finally:
            await cancel_all(self._running.values())
            await self._callbacks.aclose()
            self._lease_threads.shutdown(wait=False)

    def _scan(self) -> list[_PendingJob]:
        """Return every key's unfinished jobs, the oldest first."""
        found = []
        for backend in self._backend.by_key.values():
            for job in backend.jobs.pending():
                with contextlib.suppress(OSError):
                    found.append(_PendingJob(job, read_lease(job.work), backend))
        _PENDING.set(len(found))
        return sorted(found, key=lambda each: each.job.header.created_at)

    def _undelivered(self) -> list[Undelivered]:
        views = self._backend.by_key.values()
        return [Undelivered(at, backend) for backend in views for at in backend.jobs.undelivered()]

    def _schedule(self, pending: list[_PendingJob]) -> None:
        states = {each.job.id: each.lease_state for each in pending}
        free = self._monitor.find_unowned(states) - self._running.keys()
        for ended in self._backoffs.keys() - states.keys():
            del self._backoffs[ended]
        # A job that may be killing gateways runs alone, so that no other takes the blame.
        held = (states[job_id] for job_id in self._running if job_id in states)
        if any(lease_state.unreleased > _ISOLATE_AFTER_CRASHES for lease_state in held):
            return
        for each in pending:
            is_due = self._backoffs.get(each.job.id, Backoff()).retry_at <= time.monotonic()
            if each.job.id in free and is_due and self._backend.has_workers(each.job.header):
                is_suspect = each.lease_state.unreleased >= _ISOLATE_AFTER_CRASHES
                must_wait = is_suspect and self._running
                if self._limiter.can_acquire(each.backend.key) and not must_wait:
                    self._start(each)
                if is_suspect:
                    return

    def _start(self, pending: _PendingJob) -> None:
        job_id, key = pending.job.id, pending.backend.key
        slot = contextlib.ExitStack()
        slot.enter_context(self._limiter.acquire(key))
        slot.callback(self._running.pop, job_id)
        with RequestContext(job_id, key).running():
            self._running[job_id] = asyncio.create_task(self._run_leased(pending, slot))

    async def _run_leased(self, pending: _PendingJob, slot: contextlib.ExitStack) -> None:
        job, lease = pending.job, Lease(pending.job.work, pending.lease_state)
        try:
            meter = ProgressMeter(await asyncio.to_thread(job.progress))
            if await self._in_lease_thread(lambda: job.is_pending() and lease.take()):
                with contextlib.ExitStack() as stack:
                    stack.callback(lease.release)
                    stack.enter_context(traces.current_span("job", SpanKind.CONSUMER))
                    work, renewal = _execute(pending, meter), self._keep_lease(job, lease, meter)
                    await race(work, renewal, self._report_progress(job, meter))
                self._store.changed.set()
        except Exception as error:
            await self._back_off(job, error)
        finally:
            slot.close()

    async def _keep_lease(self, job: Job, lease: Lease, meter: ProgressMeter) -> None:
        """Renew the lease until the job is cancelled, or taken over."""
        while await self._in_lease_thread(lambda: job.is_pending() and lease.renew()):
            if meter.has_new_work:
                self._backoffs.pop(job.id, None)
                await self._in_lease_thread(lease.remove_older)
            await asyncio.sleep(self._tick_s)

    async def _report_progress(self, job: Job, meter: ProgressMeter) -> NoReturn:
        """Separate from renewal, because an fsync on a busy disk can outlast the lease."""
        reported = None
        while True:
            if meter.progress != reported:
                await asyncio.to_thread(job.save_progress, reported := meter.progress)
            await asyncio.sleep(self._tick_s)

    async def _in_lease_thread(self, call: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._lease_threads, call)

    async def _back_off(self, job: Job, error: Exception) -> None:
        self._backoffs[job.id] = self._backoffs.get(job.id, Backoff()).after(error, self._tick_s)
        if self._backoffs[job.id].is_final and isinstance(error, OSError):
            message = f"The job's files cannot be read or written: {error.strerror or error}."
            with contextlib.suppress(OSError):  # If even this fails, the job keeps waiting.
                await _fail(job, DamagedJobError(message))
        with contextlib.suppress(OSError):
            if job.is_pending():
                log.warning("%s will resume later: %s", job.id, error)


async def _execute(pending: _PendingJob, meter: ProgressMeter) -> None:
    job = pending.job
    run = run_speech_job if job.header.kind is JobKind.SPEECH else run_transcription_job
    _STARTS.inc()
    try:
        if pending.lease_state.unreleased >= _MAX_CRASHES:
            raise TaskFailedError(f"{_MAX_CRASHES} gateways in a row died running this job.")
        for stale in list(job.work.glob(TEMP_GLOB)):  # Left by an earlier lease holder.
            await asyncio.to_thread(discard, stale)
        with temp_folder(job.work) as temp:
            with hold_usage() as used:
                journal = Journal(job.work, meter, is_encrypted=bool(job.header.redact))
                outcome = await run(pending.backend.for_job(job.header), job, journal, temp)
            # Before the end, so that a crash between the two repeats it and does not lose it.
            await pending.backend.usage.record_job(job.id, job.header.created_at, used)
            await asyncio.to_thread(job.end, outcome, temp)
    except Exception as error:
        if WaitReason.from_error(error):
            raise
        await _fail(job, error)


async def _fail(job: Job, error: Exception) -> None:
    failure = to_voxfleet_error(error)
    stored = JobMessage(code=failure.code, message=failure.message)
    if await asyncio.to_thread(job.end_early, JobStatus.FAILED, stored):
        log.warning("%s failed: %s", job.id, failure.code)  # Its message may quote the caller.
