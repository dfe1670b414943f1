"""The jobs in the data directory. All but `keep_sweeping` blocks, so use it off the event loop."""

import asyncio
import contextlib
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
from typing import BinaryIO, NoReturn

from voxfleet_gateway.backend import Backend
from voxfleet_gateway.jobs import records
from voxfleet_gateway.jobs.backoff import Backoffs
from voxfleet_gateway.jobs.job import HEADER, INPUT, REQUEST, RESULT, WORK, Job
from voxfleet_gateway.jobs.lease import tenure_of
from voxfleet_gateway.jobs.records import Header, Outcome, Status, StoredRequest
from voxfleet_gateway.limits import MB
from voxfleet_gateway.storage import files
from voxfleet_gateway.storage.index import Entry, Index, Place
from voxfleet_gateway.storage.volume import BLOCK_BYTES, Volume, in_blocks, keep_sweeping
from voxfleet_shared.config import DEFAULT_KEY, Settings
from voxfleet_shared.errors import (
    BusyError,
    DamagedJobError,
    NotFoundError,
    UnavailableError,
    VoxfleetError,
)

log = logging.getLogger(__name__)

LONGEST_KEY = 255
"""Characters in an idempotency key."""

_ID = re.compile(r"job_[0-9a-f]{32}")
_PAGE = 128
_FOLDER_BYTES = 4 * BLOCK_BYTES
"""Two folders, the header and the speakers' names."""
_RETRY_S = 10


def id_for(idempotency_key: str | None, owner: str = DEFAULT_KEY) -> str:
    """A key names its job's folder, so that two gateways cannot both accept it."""
    if idempotency_key is None:
        return f"job_{secrets.token_hex(16)}"
    name = idempotency_key if owner == DEFAULT_KEY else f"{owner}\n{idempotency_key}"
    return f"job_{hashlib.sha256(name.encode()).hexdigest()[:32]}"


class JobStore:
    def __init__(self, settings: Settings, volume: Volume, key: str = DEFAULT_KEY) -> None:
        self._folder = settings.data_dir / "jobs"
        self._config = settings.jobs
        self._most_pending = settings.max_jobs
        self._volume, self._key = volume, key
        self._index = Index(self._folder, _ID, self._entry)
        self._volume.track(self._index, key)
        self._passed_over: set[str] = set()
        self.backoffs = Backoffs()
        self.changed = asyncio.Event()
        """Set it when there may be a job to start."""

    def beside(self, settings: Settings, key: str) -> "JobStore":
        """Another key's jobs, which the same runner and threads attend to."""
        other = JobStore(settings, self._volume, key)
        other.backoffs, other.changed = self.backoffs, self.changed
        return other

    def add(
        self, job_id: str, header: Header, request: StoredRequest, audio: BinaryIO | None
    ) -> Job:
        """Returns once it is on disk. If the id is taken, the job that has it stays."""
        fields = records.encoded(request)
        if len(self._unfinished()) >= self._most_pending:
            message = f"There may be {self._most_pending} unfinished jobs"
            raise BusyError(message, "max_jobs", _RETRY_S)
        size = _unfinished_size(header, len(fields))
        with files.writing_to(), self._volume.room_for(self._key, size):
            files.make_folder(self._folder)
            with files.temp_folder(self._folder) as draft:
                (draft / HEADER).write_bytes(records.encoded(header))
                (draft / REQUEST).write_bytes(fields)
                if audio:
                    audio.seek(0)
                    with (draft / INPUT).open("wb") as copy:
                        shutil.copyfileobj(audio, copy, MB)
                files.publish(draft, self._folder / job_id)
            self._index.changed(job_id)
        return self.find(job_id)

    def folder_of(self, job_id: str) -> Path:
        """Only an id of our own making is ever part of a path."""
        with self._volume.reading():
            if _ID.fullmatch(job_id) and (self._folder / job_id).is_dir():
                self._index.recheck(job_id)  # So that a listing agrees with what is shown of it.
                return self._folder / job_id
        raise NotFoundError(
            f"The job {job_id[:80]!r} has expired, was deleted or never existed.",
            code="job_not_found",
        )

    def find(self, job_id: str) -> Job:
        return Job(self.folder_of(job_id))

    def newest(self, statuses: Iterable[Status], before: Place | None) -> Iterator[Place]:
        """The jobs that may have one of the statuses: queued and running are not told apart."""
        groups = {Status.QUEUED if each is Status.RUNNING else each for each in statuses}
        self._unfinished()
        while places := self._index.newest(groups, before, _PAGE):
            yield from places
            before = places[-1]

    def pending(self) -> list[Job]:
        """The oldest first."""
        jobs = []
        for job_id in self._unfinished(in_background=True):
            try:
                jobs.append(Job(self._folder / job_id))
            except DamagedJobError:
                self._index.recheck(job_id)
        return jobs

    def mark_fetched(self, job: Job, outcome: Outcome) -> Callable[[], None]:
        """Start its expiry. Returns how to take that back."""
        earlier = job.unwanted_since(outcome)
        job.mark_fetched()
        self._index.changed(job.id)
        return lambda: job.unmark_fetched(earlier)

    def remove(self, job_id: str) -> None:
        folder = self.folder_of(job_id)
        files.discard(folder)
        self._index.changed(job_id)
        if folder.exists():
            raise UnavailableError(f"Cannot remove {job_id} from data_dir.")

    def check_room_to_finish(self, job: Job) -> None:
        """Older jobs that are running count too, or several could each stall half done."""
        older = (each for each in self.pending() if each.header.created_at < job.header.created_at)
        running = [each for each in older if tenure_of(each.work).renewed_at]
        self._volume.check_room(sum(each.bytes_to_come() for each in [*running, job]))

    def is_full(self) -> bool:
        """So full that jobs pause."""
        return shutil.disk_usage(self._folder).free < MB

    def expiry(self, job: Job, outcome: Outcome) -> float | None:
        since = job.unwanted_since(outcome)
        return None if since is None else since + self._config.retention_s

    async def keep_sweeping(self) -> NoReturn:
        await keep_sweeping([self.sweep], self._config.retention_s)

    def sweep(self) -> None:
        """A job that cannot be read is left alone. Another gateway may be sweeping too."""
        self._unfinished(in_background=True)
        for job_id in self._index.to_sweep():
            with contextlib.suppress(VoxfleetError, OSError):
                self._sweep_job(Job(self._folder / job_id))
            self._index.recheck(job_id)
        for draft in self._index.abandoned_drafts():
            files.discard(draft)

    def _sweep_job(self, job: Job) -> None:
        if outcome := job.outcome():
            expiry = self.expiry(job, outcome)
            if expiry is not None and expiry <= time.time():
                self.remove(job.id)
            else:
                job.tidy()  # Whoever ended it may have died before doing so.

    def _unfinished(self, in_background: bool = False) -> list[str]:
        """Their ids, the oldest first. It brings the index up to date, with any endings too."""
        with self._volume.reading():
            for _, job_id in self._index.newest([Status.QUEUED]):
                if os.access(f"{self._folder}/{job_id}/{RESULT}", os.F_OK):
                    self._index.recheck(job_id)
            self._index.refresh(in_background)
        return [job_id for _, job_id in reversed(self._index.newest([Status.QUEUED]))]

    def _entry(self, job_id: str) -> Entry | None:
        folder = self._folder / job_id
        try:
            job, sizes = Job(folder), _sizes_in(folder)
            if not (outcome := job.outcome()):
                size = _unfinished_size(job.header, sizes.get(REQUEST, 0))
                return Entry(job.header.created_at, size, self._key, Status.QUEUED)
            size = _FOLDER_BYTES + sum(_sizes_in(job.result).values())
            is_untidy = sizes.keys() & {REQUEST, INPUT, WORK}
            sweep_at = 0 if is_untidy else self.expiry(job, outcome) or math.inf
            return Entry(job.header.created_at, size, self._key, outcome.status, sweep_at)
        except (DamagedJobError, OSError) as error:
            if not os.path.isdir(folder):  # noqa: PTH112 - Path's raises if it is unreadable
                return None
            if job_id not in self._passed_over:
                log.warning("passing over %s: %s", folder, error)
            self._passed_over.add(job_id)
            # Each sweep reads it again, since the fault may pass.
            return Entry(place_of(folder)[0], _FOLDER_BYTES, self._key, Status.FAILED, sweep_at=0)


def place_of(folder: Path) -> Place:
    with contextlib.suppress(DamagedJobError):
        return Job(folder).header.created_at, folder.name
    with contextlib.suppress(OSError):
        return folder.stat().st_mtime, folder.name
    return 0, folder.name


def _unfinished_size(header: Header, request_bytes: int) -> int:
    """Speech holds its whole estimate, so that a job which is accepted fits its key's quota."""
    return _FOLDER_BYTES + in_blocks(request_bytes + header.input_bytes + header.work_bytes)


def _sizes_in(folder: Path) -> dict[str, int]:
    sizes = {}
    with os.scandir(folder) as found:
        for each in found:
            with contextlib.suppress(FileNotFoundError):  # The job may be ending.
                sizes[each.name] = in_blocks(each.stat().st_size)
    return sizes


class JobBackend(Backend):
    """A backend in which each key's view also has that key's jobs."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.jobs = JobStore(settings.for_key(DEFAULT_KEY), self.volume)
        for key, view in self.by_key.items():
            view.jobs = self.jobs if key == DEFAULT_KEY else self.jobs.beside(view.settings, key)
