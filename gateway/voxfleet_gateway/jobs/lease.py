"""Which gateway runs a job.

A lease is an empty file, `lease.N`, whose holder keeps touching it. Whoever first creates the next
number has the job. It is on disk and not in Redis, which may restart empty, or differ between two
fleets that share a data directory. It only saves work: a job ends once, whoever runs it.
"""

import contextlib
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

_RELEASED = 0


@dataclass(frozen=True)
class Tenure:
    number: int = 0
    renewed_at: float = _RELEASED
    unreleased: int = 0
    """How many holders in a row have neither got further nor let go, the present one included."""


def tenure_of(folder: Path) -> Tenure:
    if not (times := _renewals(folder)):
        return Tenure()
    return Tenure(max(times), times[max(times)], sum(at != _RELEASED for at in times.values()))


class Watch:
    """Judges a lease by how long it stays unchanged, so that no two clocks need agree."""

    def __init__(self, lease_s: float) -> None:
        self._lease_s = lease_s
        self._first_seen: dict[tuple[str, Tenure], float] = {}

    def ownerless(self, tenures: Mapping[str, Tenure]) -> set[str]:
        now = time.monotonic()
        self._first_seen = {each: self._first_seen.get(each, now) for each in tenures.items()}
        return {
            job_id
            for (job_id, tenure), since in self._first_seen.items()
            if tenure.renewed_at == _RELEASED or now - since > self._lease_s
        }


class Lease:
    def __init__(self, folder: Path, after: Tenure) -> None:
        self._folder = folder
        self._number = after.number + 1
        self._path = _path(folder, self._number)

    def take(self) -> bool:
        try:
            self._folder.mkdir(exist_ok=True)
            self._path.touch(exist_ok=False)
        except (FileExistsError, FileNotFoundError):
            return False
        return self.renew()

    def renew(self) -> bool:
        """Returns whether it is still held."""
        with contextlib.suppress(FileNotFoundError):
            os.utime(self._path)
            return tenure_of(self._folder).number == self._number
        return False

    def forget_earlier(self) -> None:
        for number in _renewals(self._folder):
            if number < self._number:
                _path(self._folder, number).unlink(missing_ok=True)

    def release(self) -> None:
        with contextlib.suppress(OSError):  # It will lapse.
            self.forget_earlier()
            os.utime(self._path, (_RELEASED, _RELEASED))


def _path(folder: Path, number: int) -> Path:
    return folder / f"lease.{number}"


def _renewals(folder: Path) -> dict[int, float]:
    times = {}
    with contextlib.suppress(FileNotFoundError):
        for path in folder.glob("lease.*"):
            # Opened, because NFS answers a plain stat from its cache.
            with contextlib.suppress(FileNotFoundError, ValueError), path.open("rb") as file:
                times[int(path.suffix[1:])] = os.fstat(file.fileno()).st_mtime
    return times
