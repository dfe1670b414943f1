"""Finds the jobs that no gateway is running, and runs them."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NoReturn, TypeVar

import prometheus_client
from opentelemetry.trace import SpanKind

from voxfleet_gateway.jobs.backoff import WaitReason
from voxfleet_gateway.jobs.job import Job
from voxfleet_gateway.jobs.journal import Journal
from voxfleet_gateway.jobs.lease import Lease, Tenure, Watch, tenure_of
from voxfleet_gateway.jobs.progress import Meter
from voxfleet_gateway.jobs.records import Remark
from voxfleet_gateway.jobs.store import JobBackend
from voxfleet_gateway.jobs.work import has_workers, perform
from voxfleet_gateway.limits import ConcurrencyLimiter
from voxfleet_gateway.schemas.errors import explained
from voxfleet_gateway.storage.files import TEMP_GLOB, discard, temp_folder
from voxfleet_shared.concurrency import cancel_all, first_of
from voxfleet_shared.errors import (
    DamagedJobError,
    TaskFailedError,
    UnavailableError,
    VoxfleetError,
)
from voxfleet_shared.telemetry import traces
from voxfleet_shared.telemetry.context import RequestContext

log = logging.getLogger(__name__)

T = TypeVar("T")

_ALONE_AFTER_DEATHS, _MOST_DEATHS = 2, 6
_STARTS = prometheus_client.Counter("voxfleet_job_starts", "Jobs that were begun or resumed")
_PENDING = prometheus_client.Gauge("voxfleet_jobs_pending", "Jobs that have not ended")


@dataclass(frozen=True)
class _Pending:
    job: Job
    tenure: Tenure
    backend: JobBackend
    """As its key sees it."""


class JobRunner:
    def __init__(self, backend: JobBackend) -> None:
        self._backend = backend
        self._store = backend.jobs
        self._config = backend.settings.jobs
        self._beat_s = min(self._config.lease_s / 5, 1)
        self._watch = Watch(self._config.lease_s)
        self._lease_threads = ThreadPoolExecutor(max(2 * self._config.at_once, 1), "lease")
        """Their own, because a lease would lapse while it queued behind long work."""
        self._running: dict[str, asyncio.Task[None]] = {}
        self._seats = ConcurrencyLimiter(self._config.at_once)
        self._backoffs = backend.jobs.backoffs

    async def run(self) -> NoReturn:
        fault = None
        try:
            while True:
                self._store.changed.clear()
                try:
                    self._start_some(await asyncio.to_thread(self._scan))
                    fault = None
                except UnavailableError as error:
                    if error.message != fault:
                        log.warning("cannot look for jobs: %s", fault := error.message)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(self._beat_s):
                        await self._store.changed.wait()
        finally:
            await cancel_all(self._running.values())
            self._lease_threads.shutdown(wait=False)

    def _scan(self) -> list[_Pending]:
        """The oldest first."""
        found = []
        for backend in self._backend.by_key.values():
            for job in backend.jobs.pending():
                with contextlib.suppress(OSError):
                    found.append(_Pending(job, tenure_of(job.work), backend))
        _PENDING.set(len(found))
        return sorted(found, key=lambda each: each.job.header.created_at)

    def _start_some(self, pending: list[_Pending]) -> None:
        tenures = {each.job.id: each.tenure for each in pending}
        free = self._watch.ownerless(tenures) - self._running.keys()
        self._backoffs.keep_only(tenures)
        # A job that may be killing gateways runs alone, so that no other takes the blame.
        held = (tenures[job_id] for job_id in self._running if job_id in tenures)
        if any(tenure.unreleased > _ALONE_AFTER_DEATHS for tenure in held):
            return
        for each in pending:
            is_due = each.job.id in free and self._backoffs.of(each.job.id).is_over
            if is_due and has_workers(self._backend, each.job.header):
                is_suspect = each.tenure.unreleased >= _ALONE_AFTER_DEATHS
                must_wait = is_suspect and self._running
                if self._seats.has_room_for(each.backend.key) and not must_wait:
                    self._start(each)
                if is_suspect:
                    return

    def _start(self, pending: _Pending) -> None:
        job_id, key = pending.job.id, pending.backend.key
        place = contextlib.ExitStack()
        place.enter_context(self._seats.taken_by(key))
        place.callback(self._running.pop, job_id)
        with RequestContext(job_id, key).running():
            self._running[job_id] = asyncio.create_task(self._attend(pending, place))

    async def _attend(self, pending: _Pending, place: contextlib.ExitStack) -> None:
        job, lease = pending.job, Lease(pending.job.work, pending.tenure)
        try:
            meter = Meter(await asyncio.to_thread(job.progress))
            if await self._promptly(lambda: job.is_pending() and lease.take()):
                with contextlib.ExitStack() as stack:
                    stack.callback(lease.release)
                    stack.enter_context(traces.current_span("job", SpanKind.CONSUMER))
                    work = self._finish(pending, meter)
                    await first_of(work, self._hold(job, lease, meter), self._report(job, meter))
                self._store.changed.set()
        except Exception as error:
            await self._rest(job, error)
        finally:
            place.close()

    async def _finish(self, pending: _Pending, meter: Meter) -> None:
        job, tenure = pending.job, pending.tenure
        _STARTS.inc()
        try:
            if tenure.unreleased >= _MOST_DEATHS:
                raise TaskFailedError(f"{_MOST_DEATHS} gateways in a row died running this job.")
            for stale in list(job.work.glob(TEMP_GLOB)):  # An earlier holder's.
                await asyncio.to_thread(discard, stale)
            with temp_folder(job.work) as draft:
                outcome = await perform(pending.backend, job, Journal(job.work, meter), draft)
                await asyncio.to_thread(job.end, outcome, draft)
        except Exception as error:
            if WaitReason.behind(error):
                raise
            await _fail(job, explained(error))

    async def _hold(self, job: Job, lease: Lease, meter: Meter) -> None:
        """Returns when the job has been cancelled, or taken over."""
        while await self._promptly(lambda: job.is_pending() and lease.renew()):
            if meter.has_new_work:
                self._backoffs.forget(job.id)
                await self._promptly(lease.forget_earlier)
            await asyncio.sleep(self._beat_s)

    async def _report(self, job: Job, meter: Meter) -> NoReturn:
        """Apart from the lease, because syncing a busy disk can take longer than that lasts."""
        reported = None
        while True:
            if meter.progress != reported:
                await asyncio.to_thread(job.report, reported := meter.progress)
            await asyncio.sleep(self._beat_s)

    async def _promptly(self, call: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._lease_threads, call)

    async def _rest(self, job: Job, error: Exception) -> None:
        if self._backoffs.add(job.id, error, self._beat_s).is_final and isinstance(error, OSError):
            message = f"The job's files cannot be read or written: {error.strerror or error}."
            with contextlib.suppress(OSError):  # It goes on waiting if not even this can be stored.
                await _fail(job, DamagedJobError(message))
        with contextlib.suppress(OSError):
            if job.is_pending():
                log.warning("%s will go on later: %s", job.id, error)


async def _fail(job: Job, failure: VoxfleetError) -> None:
    if await asyncio.to_thread(job.fail, Remark(code=failure.code, message=failure.message)):
        log.warning("%s failed: %s", job.id, failure.code)  # Its message may quote the caller.
