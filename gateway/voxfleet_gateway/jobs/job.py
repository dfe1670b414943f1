"""One job's folder. Everything here blocks, so use it off the event loop.

job.json, request.json, input    appear together when the job is accepted
callback.json                    with them, if it has a callback; rewritten at each attempt
work/                            its lease, progress and journal; losing it only costs time
result/                          outcome.json and the result; appears once, whoever ends the job
names.json, fetched              speaker names, and a mark that the result was fetched; added later
edited.jsonl                     the transcript as corrected, if it has been
"""

import contextlib
import fcntl
import logging
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from voxfleet_gateway.jobs import records
from voxfleet_gateway.jobs.records import JobHeader, JobMessage, JobOutcome, JobProgress, JobStatus
from voxfleet_gateway.storage.files import is_disk_full, publish, replace_file, temp_folder
from voxfleet_shared.errors import DamagedJobError, UnavailableError

log = logging.getLogger(__name__)

HEADER, REQUEST, INPUT = "job.json", "request.json", "input"
RESULT, TRANSCRIPT, SPEECH, WORDS = "result", "transcript.json", "speech", "words.json"
WORK, JOURNAL, CALLBACK = "work", "answers", "callback.json"
EDITED = "edited.jsonl"
_OUTCOME, _NAMES, _FETCHED = "outcome.json", "names.json", "fetched"
_LOCK_WAIT_S, _LOCK_RETRY_S = 10, 0.01
_MAX_UNFINISHED = 0.99
"""Only a completed job is at 1."""


class Job:
    def __init__(self, folder: Path) -> None:
        """Raises `DamagedJobError` if the job's header cannot be read."""
        self.id = folder.name
        self.folder = folder
        self.work = folder / WORK
        self.result = folder / RESULT
        self.header = records.read_cached(folder / HEADER, JobHeader)

    def fields(self) -> dict[str, Any]:
        return records.read(self.folder / REQUEST, records.StoredRequest).fields

    def open_input(self) -> BinaryIO:
        path = self.folder / INPUT
        if not path.is_file() or path.stat().st_size != self.header.input_bytes:
            raise DamagedJobError("The job's recording is missing or incomplete.")
        return path.open("rb")

    def is_pending(self) -> bool:
        """An idempotency key can give a deleted job's folder to a new job, so compare headers."""
        with contextlib.suppress(DamagedJobError):
            return not self.result.exists() and Job(self.folder).header == self.header
        return False

    def outcome(self) -> JobOutcome | None:
        path = self.result / _OUTCOME
        return records.read_cached(path, JobOutcome) if self.result.exists() else None

    def progress(self) -> JobProgress:
        with contextlib.suppress(DamagedJobError, OSError):
            return records.read(self.work / "progress.json", JobProgress)
        return JobProgress()

    def save_progress(self, progress: JobProgress) -> None:
        with contextlib.suppress(OSError):
            replace_file(self.work / "progress.json", records.to_json(progress))

    def bytes_remaining(self) -> int:
        """Return the part of its estimated size that the job has yet to write."""
        written = 0
        for path in self.work.glob("*/*"):
            with contextlib.suppress(FileNotFoundError):
                written += path.stat().st_size
        return max(self.header.work_bytes - written, 0)

    def end(self, outcome: JobOutcome, temp: Path) -> bool:
        """Publish `temp`, which holds any result. Return whether this ending was the first."""
        (temp / _OUTCOME).write_bytes(records.to_json(outcome))
        if is_first := self.is_pending() and publish(temp, self.result):
            self.remove_work_files()
        return is_first

    def end_early(self, status: records.FinalStatus, error: JobMessage | None = None) -> bool:
        done = self.progress().fraction
        outcome = JobOutcome(status=status, finished_at=time.time(), progress=done, error=error)
        with temp_folder(self.folder.parent) as temp:
            return self.end(outcome, temp)

    def cancel(self) -> bool:
        return self.end_early(JobStatus.CANCELLED)

    def cancel_freeing_space(self) -> bool:
        """Cancel. On a full disk, first delete the files that a cancelled job loses anyway."""
        try:
            return self.cancel()
        except OSError as error:
            if not is_disk_full(error):
                raise
        self._remove(INPUT, REQUEST)
        # Not all of work/, because the runner may be publishing from it.
        shutil.rmtree(self.work / JOURNAL, ignore_errors=True)
        return self.cancel()

    @property
    def request_files(self) -> tuple[str, ...]:
        """Those that are removed when the job ends."""
        return (REQUEST,) if self.header.keep_audio else (REQUEST, INPUT)

    def remove_work_files(self) -> None:
        """Remove what only an unfinished job needs."""
        self._remove(*self.request_files)
        shutil.rmtree(self.work, ignore_errors=True)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Hold this to read and then rewrite a file, or another gateway's change would be lost."""
        # It polls, because flock has no timeout and a frozen gateway would block this thread.
        deadline = time.monotonic() + _LOCK_WAIT_S
        with (self.folder / HEADER).open("r+b") as lock:
            while time.monotonic() < deadline:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    time.sleep(_LOCK_RETRY_S)
            else:
                raise UnavailableError("Another request is still changing the job.")
            yield

    def callback(self) -> records.Callback | None:
        if not self.header.has_callback:
            return None
        try:
            return records.read(self.folder / CALLBACK, records.Callback)
        except DamagedJobError as error:  # The result is still good.
            failed = records.CallbackStatus.FAILED
            return records.Callback(id="", host="", status=failed, error=error.message)

    def save_callback(self, callback: records.Callback) -> None:
        replace_file(self.folder / CALLBACK, records.to_json(callback))

    def names(self) -> dict[str, str]:
        path = self.folder / _NAMES
        try:
            return records.read(path, records.SpeakerNames).speakers if path.exists() else {}
        except DamagedJobError as error:
            log.warning("%s: %s", self.id, error.message)
            return {}

    def save_names(self, names: dict[str, str]) -> None:
        replace_file(self.folder / _NAMES, records.to_json(records.SpeakerNames(speakers=names)))

    def extend_retention(self) -> None:
        """Start the retention period again, if it has started."""
        with contextlib.suppress(OSError):
            os.utime(self.folder / _FETCHED)

    def mark_fetched(self) -> None:
        with contextlib.suppress(OSError):  # The job is then just kept longer.
            (self.folder / _FETCHED).touch()

    def unmark_fetched(self, earlier: float | None) -> None:
        """Restore the `earlier` fetch time, or remove the mark if there was none."""
        with contextlib.suppress(OSError):
            if earlier is None:
                (self.folder / _FETCHED).unlink()
            else:
                os.utime(self.folder / _FETCHED, (earlier, earlier))

    def retention_start(self, outcome: JobOutcome) -> float | None:
        """When the retention period began, or None for a result that nobody has fetched."""
        if outcome.status is not JobStatus.COMPLETED:
            return outcome.finished_at
        with contextlib.suppress(OSError):
            return (self.folder / _FETCHED).stat().st_mtime
        return None

    def _remove(self, *names: str) -> None:
        for name in names:
            with contextlib.suppress(OSError):
                (self.folder / name).unlink()


class ProgressMeter:
    """Progress and time remaining. It never decreases, and replayed work does not set the pace."""

    def __init__(self, earlier: JobProgress) -> None:
        self.progress = JobProgress(fraction=earlier.fraction)
        self.has_new_work = False
        self._start = time.monotonic(), earlier.fraction

    def update(self, fraction: float, is_replayed: bool = False) -> None:
        fraction = min(max(fraction, self.progress.fraction), _MAX_UNFINISHED)
        self.has_new_work |= not is_replayed
        if is_replayed:
            self._start = time.monotonic(), fraction
            self.progress = JobProgress(fraction=fraction)
        elif fraction > self.progress.fraction:
            since, first = self._start
            remaining_s = (1 - fraction) * (time.monotonic() - since) / (fraction - first)
            self.progress = JobProgress(fraction=fraction, remaining_s=remaining_s)
