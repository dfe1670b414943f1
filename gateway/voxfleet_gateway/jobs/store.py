"""The jobs in the data directory. Most methods block, so use them off the event loop."""

import asyncio
import contextlib
import copy
import hashlib
import logging
import math
import os
import re
import secrets
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NoReturn, Self

from voxfleet_gateway.backend import Backend
from voxfleet_gateway.jobs import records
from voxfleet_gateway.jobs.backoff import Backoff
from voxfleet_gateway.jobs.job import CALLBACK, EDITED, HEADER, INPUT, REQUEST, RESULT, WORK, Job
from voxfleet_gateway.jobs.lease import read_lease
from voxfleet_gateway.jobs.records import (
    Callback,
    CallbackStatus,
    JobHeader,
    JobOutcome,
    JobStatus,
    StoredRequest,
)
from voxfleet_gateway.jobs.removed_models import RemovedModels
from voxfleet_gateway.storage import files
from voxfleet_gateway.storage.index import Index, IndexEntry, Position
from voxfleet_gateway.storage.volume import BLOCK_BYTES, Volume, disk_size, sweep_forever
from voxfleet_shared import errors
from voxfleet_shared.bus.registry import WorkerRegistry
from voxfleet_shared.config import DEFAULT_KEY, MB, Settings
from voxfleet_shared.messages import Role

log = logging.getLogger(__name__)

MAX_IDEMPOTENCY_KEY_LENGTH = 255

_ID = re.compile(r"job_[0-9a-f]{32}")
_PAGE_SIZE = 128
_FOLDER_BYTES = 4 * BLOCK_BYTES
"""Two folders, the header and the speakers' names."""
_UNDELIVERED = {status: f"{status}, undelivered" for status in JobStatus}
"""The index groups of the jobs that have ended, and whose callback is pending."""
_RETRY_S = 10


def make_job_id(idempotency_key: str | None, owner: str = DEFAULT_KEY) -> str:
    """An idempotency key names its job's folder, so that two gateways cannot both accept it."""
    if idempotency_key is None:
        return f"job_{secrets.token_hex(16)}"
    name = idempotency_key if owner == DEFAULT_KEY else f"{owner}\n{idempotency_key}"
    return f"job_{hashlib.sha256(name.encode()).hexdigest()[:32]}"


class JobStore:
    def __init__(self, settings: Settings, volume: Volume, key: str = DEFAULT_KEY) -> None:
        self._folder = settings.data_dir / "jobs"
        self._config = settings.jobs
        self.max_pending = settings.max_jobs
        self._volume, self._key = volume, key
        self._index = Index(self._folder, _ID, self._entry)
        self._volume.track(self._index, key)
        self._skipped: set[str] = set()
        self.backoffs: dict[str, Backoff] = {}
        self.changed = asyncio.Event()
        """Set this to wake the runner when there may be a job to start."""

    def add(
        self,
        job_id: str,
        header: JobHeader,
        request: StoredRequest,
        audio: BinaryIO | None,
        callback: Callback | None = None,
    ) -> Job:
        """Return once the job is on disk. If the id is taken, the existing job stays."""
        fields = records.to_json(request)
        if len(self._unfinished()) >= self.max_pending:
            message = f"There may be {self.max_pending} unfinished jobs"
            raise errors.RateLimitError(message, "max_jobs", _RETRY_S)
        size = _unfinished_size(header, len(fields))
        with files.writing_to(), self._volume.reserve(self._key, size):
            files.make_folder(self._folder)
            with files.temp_folder(self._folder) as temp:
                (temp / HEADER).write_bytes(records.to_json(header))
                (temp / REQUEST).write_bytes(fields)
                if callback:
                    (temp / CALLBACK).write_bytes(records.to_json(callback))
                if audio:
                    audio.seek(0)
                    with (temp / INPUT).open("wb") as copy:
                        shutil.copyfileobj(audio, copy, MB)
                files.publish(temp, self._folder / job_id)
            self._index.mark_changed(job_id)
        return self.find(job_id)

    def folder_of(self, job_id: str) -> Path:
        """Only a well-formed id ever becomes part of a path."""
        with self._volume.reading():
            if _ID.fullmatch(job_id) and (self._folder / job_id).is_dir():
                self._index.invalidate(job_id)  # So that listings agree with this lookup.
                return self._folder / job_id
        message = f"The job {job_id[:80]!r} has expired, was deleted or never existed."
        raise errors.NotFoundError(message, code="job_not_found")

    def find(self, job_id: str) -> Job:
        return Job(self.folder_of(job_id))

    def newest(self, statuses: Iterable[JobStatus], before: Position | None) -> Iterator[Position]:
        """Yield the jobs that may have one of the statuses. Queued and running count as one."""
        wanted = {JobStatus.QUEUED if each is JobStatus.RUNNING else each for each in statuses}
        groups = [*wanted, *(_UNDELIVERED[each] for each in wanted)]
        self._unfinished()
        while positions := self._index.newest(groups, before, _PAGE_SIZE):
            yield from positions
            before = positions[-1]

    def pending(self) -> list[Job]:
        """Return the unfinished jobs, the oldest first."""
        jobs = []
        for job_id in self._unfinished(in_background=True):
            try:
                jobs.append(Job(self._folder / job_id))
            except errors.DamagedJobError:
                self._index.invalidate(job_id)
        return jobs

    def undelivered(self) -> list[Position]:
        """The ended jobs whose callback is pending, as of the last `pending`, the oldest first."""
        return self._index.newest(_UNDELIVERED.values())[::-1]

    def mark_changed(self, job: Job) -> None:
        self._index.mark_changed(job.id)

    def mark_fetched(self, job: Job, outcome: JobOutcome) -> Callable[[], None]:
        """Start the job's retention period, and return a function that undoes that."""
        earlier = job.retention_start(outcome)
        job.mark_fetched()
        self._index.mark_changed(job.id)
        return lambda: job.unmark_fetched(earlier)

    def remove(self, job_id: str) -> None:
        folder = self.folder_of(job_id)
        files.discard(folder)
        self._index.mark_changed(job_id)
        if folder.exists():
            raise errors.UnavailableError(f"Cannot remove {job_id} from data_dir.")

    def check_space_to_finish(self, job: Job) -> None:
        """Count older running jobs too, or several could each stall half done."""
        older = (each for each in self.pending() if each.header.created_at < job.header.created_at)
        running = [each for each in older if read_lease(each.work).renewed_at]
        self._volume.check_free_space(sum(each.bytes_remaining() for each in [*running, job]))

    def is_full(self) -> bool:
        """Whether the disk is so full that jobs pause."""
        return shutil.disk_usage(self._folder).free < MB

    def expiry(self, job: Job, outcome: JobOutcome) -> float | None:
        since = job.retention_start(outcome)
        return None if since is None or _is_undelivered(job) else since + self._config.retention_s

    async def sweep_forever(self) -> NoReturn:
        await sweep_forever([self.sweep], self._config.retention_s)

    def sweep(self) -> None:
        """Delete expired jobs, but leave unreadable ones. Another gateway may be doing the same."""
        self._unfinished(in_background=True)
        for job_id in self._index.due_for_sweep():
            with contextlib.suppress(errors.VoxfleetError, OSError):
                if outcome := (job := Job(self._folder / job_id)).outcome():
                    if (self.expiry(job, outcome) or math.inf) <= time.time():
                        self.remove(job_id)
                    else:
                        job.remove_work_files()  # Whoever ended it may have died before doing so.
            self._index.invalidate(job_id)
        for temp in self._index.abandoned_temp_paths():
            files.discard(temp)

    def _unfinished(self, in_background: bool = False) -> list[str]:
        """Refresh the index, and return the ids of unfinished jobs, the oldest first."""
        with self._volume.reading():
            for _, job_id in self._index.newest([JobStatus.QUEUED]):
                if os.access(f"{self._folder}/{job_id}/{RESULT}", os.F_OK):
                    self._index.invalidate(job_id)
            self._index.refresh(in_background)
        return [job_id for _, job_id in reversed(self._index.newest([JobStatus.QUEUED]))]

    def _entry(self, job_id: str) -> IndexEntry | None:
        folder = self._folder / job_id
        try:
            job, sizes = Job(folder), _sizes_in(folder)
            if not (outcome := job.outcome()):
                size = _unfinished_size(job.header, sizes.get(REQUEST, 0))
                return IndexEntry(job.header.created_at, size, self._key, JobStatus.QUEUED)
            size = _header_size(job.header) + sum(_sizes_in(job.result).values())
            size += sizes.get(EDITED, 0) + (sizes.get(INPUT, 0) if job.header.keep_audio else 0)
            has_work_files = sizes.keys() & {*job.request_files, WORK}
            group = _UNDELIVERED[outcome.status] if _is_undelivered(job) else outcome.status
            sweep_at = 0 if has_work_files else self.expiry(job, outcome) or math.inf
            return IndexEntry(job.header.created_at, size, self._key, group, sweep_at)
        except (errors.DamagedJobError, OSError) as error:
            if not os.path.isdir(folder):  # noqa: PTH112 - Path's raises if it is unreadable
                return None
            if job_id not in self._skipped:
                log.warning("skipping %s: %s", folder, error)
            self._skipped.add(job_id)
            # Each sweep reads it again, since the error may be transient.
            created_at = position_of(folder)[0]
            return IndexEntry(created_at, _FOLDER_BYTES, self._key, JobStatus.FAILED, sweep_at=0)


def position_of(folder: Path) -> Position:
    with contextlib.suppress(errors.DamagedJobError):
        return Job(folder).header.created_at, folder.name
    with contextlib.suppress(OSError):
        return folder.stat().st_mtime, folder.name
    return 0, folder.name


def _unfinished_size(header: JobHeader, request_bytes: int) -> int:
    """A speech job reserves its whole estimate, so that an accepted job fits its key's quota."""
    return _header_size(header) + disk_size(request_bytes + header.input_bytes + header.work_bytes)


def _header_size(header: JobHeader) -> int:
    large_metadata = len(records.to_json(header)) // BLOCK_BYTES if header.metadata else 0
    return _FOLDER_BYTES + (large_metadata + header.has_callback) * BLOCK_BYTES


def _is_undelivered(job: Job) -> bool:
    callback = job.callback()
    return callback is not None and callback.status is CallbackStatus.PENDING


def _sizes_in(folder: Path) -> dict[str, int]:
    sizes = {}
    with os.scandir(folder) as found:
        for each in found:
            with contextlib.suppress(FileNotFoundError):  # The job may be ending.
                sizes[each.name] = disk_size(each.stat().st_size)
    return sizes


class JobBackend(Backend):
    """Adds a job store to each key's view. As a subclass, it keeps `backend` free of jobs."""

    jobs: JobStore
    removed_models: RemovedModels

    def _open_stores(self, settings: Settings) -> None:
        super()._open_stores(settings)
        jobs = JobStore(settings, self.volume, self.key)
        if self.key != DEFAULT_KEY:  # One runner serves every key.
            jobs.backoffs, jobs.changed = self.jobs.backoffs, self.jobs.changed
        else:  # Before any view is copied.
            registry = WorkerRegistry(self._bus, settings.bus)
            registry.demand = self.registry.demand
            self.removed_models = RemovedModels(self.settings, registry)
        self.jobs = jobs

    def _apply_quotas(self) -> None:
        super()._apply_quotas()
        self.jobs.max_pending = self.settings.max_jobs

    def reconfigure(self, settings: Settings) -> None:
        super().reconfigure(settings)
        self.removed_models.reconfigure(settings)

    def _is_in_use(self, model: str, generation: int) -> bool:
        return model in self.removed_models or super()._is_in_use(model, generation)

    def for_job(self, header: JobHeader) -> Self:
        """This view, with the job's models even if a reload has removed them."""
        if not self.removed_models.are_needed_by(header):
            return self
        view = copy.copy(self)
        view.catalog = self.removed_models.catalog
        return view

    def has_workers(self, header: JobHeader) -> bool:
        catalog = self.for_job(header).catalog
        card = catalog.card(header.model)
        if not card or header.kind.capability not in card.capabilities:
            return False
        if header.embedded_for:
            return catalog.is_available(header.model, Role.DECODER)
        return all(map(catalog.is_available, (header.model, *header.other_models)))
