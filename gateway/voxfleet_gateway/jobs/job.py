"""One job's folder. Everything here blocks, so use it off the event loop.

job.json, request.json, input    appear together when the job is accepted
work/                            its lease, progress and finished pieces; only ever a saving
result/                          outcome.json and the result; appears once, whoever ends the job
names.json, fetched              come later
"""

import contextlib
import fcntl
import logging
import os
import shutil
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

from voxfleet_gateway.jobs import records
from voxfleet_gateway.jobs.progress import Progress
from voxfleet_gateway.jobs.records import (
    Header,
    Outcome,
    Remark,
    SpeakerNames,
    Status,
    StoredRequest,
)
from voxfleet_gateway.storage.files import is_out_of_room, publish, replace_file, temp_folder
from voxfleet_shared.errors import DamagedJobError

log = logging.getLogger(__name__)

HEADER, REQUEST, INPUT = "job.json", "request.json", "input"
RESULT, TRANSCRIPT, SPEECH = "result", "transcript.json", "speech"
WORK, ANSWERS = "work", "answers"
_OUTCOME, _NAMES, _FETCHED = "outcome.json", "names.json", "fetched"


class Job:
    def __init__(self, folder: Path) -> None:
        """Raises `DamagedJobError` if not even its header can be read."""
        self.id = folder.name
        self.folder = folder
        self.work = folder / WORK
        self.result = folder / RESULT
        self.header = records.read_often(folder / HEADER, Header)

    def fields(self) -> dict[str, Any]:
        return records.read(self.folder / REQUEST, StoredRequest).fields

    def open_input(self) -> BinaryIO:
        path = self.folder / INPUT
        if not path.is_file() or path.stat().st_size != self.header.input_bytes:
            raise DamagedJobError("The job's recording is missing or incomplete.")
        return path.open("rb")

    def is_pending(self) -> bool:
        """An idempotency key can give a deleted job's folder to a new one, which is not this."""
        with contextlib.suppress(DamagedJobError):
            return not self.result.exists() and Job(self.folder).header == self.header
        return False

    def outcome(self) -> Outcome | None:
        return records.read_often(self.result / _OUTCOME, Outcome) if self.result.exists() else None

    def progress(self) -> Progress:
        with contextlib.suppress(DamagedJobError, OSError):
            return records.read(self.work / "progress.json", Progress)
        return Progress()

    def report(self, progress: Progress) -> None:
        with contextlib.suppress(OSError):
            replace_file(self.work / "progress.json", records.encoded(progress))

    def bytes_to_come(self) -> int:
        """Of its estimate, what it has yet to write."""
        written = 0
        for path in self.work.glob("*/*"):
            with contextlib.suppress(FileNotFoundError):
                written += path.stat().st_size
        return max(self.header.work_bytes - written, 0)

    def end(self, outcome: Outcome, draft: Path) -> bool:
        """`draft` holds any result. Returns whether this was the first ending, which stands."""
        (draft / _OUTCOME).write_bytes(records.encoded(outcome))
        if is_first := self.is_pending() and publish(draft, self.result):
            self.tidy()
        return is_first

    def fail(self, error: Remark) -> bool:
        return self._end_early({"status": Status.FAILED, "error": error})

    def cancel(self) -> bool:
        return self._end_early({"status": Status.CANCELLED})

    def cancel_making_room(self) -> bool:
        """On a full disk, the files that a cancelled job would lose anyway go first."""
        try:
            return self.cancel()
        except OSError as error:
            if not is_out_of_room(error):
                raise
        self._remove_request()
        shutil.rmtree(self.work / ANSWERS, ignore_errors=True)  # A draft may be being published.
        return self.cancel()

    def tidy(self) -> None:
        """Remove what only an unfinished job needs."""
        self._remove_request()
        shutil.rmtree(self.work, ignore_errors=True)

    def names(self) -> dict[str, str]:
        path = self.folder / _NAMES
        try:
            return records.read(path, SpeakerNames).speakers if path.exists() else {}
        except DamagedJobError as error:
            log.warning("%s: %s", self.id, error.message)
            return {}

    def rename_speakers(self, changes: Mapping[str, str | None]) -> None:
        with (self.folder / HEADER).open("r+b") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # Or one of two renamings at once would be lost.
            names = {label: name for label, name in {**self.names(), **changes}.items() if name}
            replace_file(self.folder / _NAMES, records.encoded(SpeakerNames(speakers=names)))

    def mark_fetched(self) -> None:
        with contextlib.suppress(OSError):  # It is then only kept longer.
            (self.folder / _FETCHED).touch()

    def unmark_fetched(self, earlier: float | None) -> None:
        """Go back to the `earlier` time of fetching, if there was one."""
        with contextlib.suppress(OSError):
            if earlier is None:
                (self.folder / _FETCHED).unlink()
            else:
                os.utime(self.folder / _FETCHED, (earlier, earlier))

    def unwanted_since(self, outcome: Outcome) -> float | None:
        """None for a result that nobody has fetched."""
        if outcome.status is not Status.COMPLETED:
            return outcome.finished_at
        with contextlib.suppress(OSError):
            return (self.folder / _FETCHED).stat().st_mtime
        return None

    def _remove_request(self) -> None:
        for name in (INPUT, REQUEST):
            with contextlib.suppress(OSError):
                (self.folder / name).unlink()

    def _end_early(self, fields: dict[str, Any]) -> bool:
        outcome = Outcome(finished_at=time.time(), progress=self.progress().fraction, **fields)
        with temp_folder(self.folder.parent) as draft:
            return self.end(outcome, draft)
