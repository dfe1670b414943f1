"""Job leases, which decide which gateway runs a job.

A lease is an empty file, `lease.N`, whose holder keeps touching it. Whoever first creates the next
number has the job. It is on disk and not in Redis, which may restart empty, or differ between two
fleets that share a data directory. A lease only saves work: a job ends once, whoever runs it.
"""

import contextlib
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

_RELEASED = 0


@dataclass(frozen=True)
class LeaseState:
    number: int = 0
    renewed_at: float = _RELEASED
    unreleased: int = 0
    """Consecutive holders that neither made progress nor released it, the current one included."""


def read_lease(folder: Path) -> LeaseState:
    if not (times := _renewal_times(folder)):
        return LeaseState()
    return LeaseState(max(times), times[max(times)], sum(at != _RELEASED for at in times.values()))


class LeaseMonitor:
    """A lease has lapsed once it stays unchanged for too long, so no two clocks need agree."""

    def __init__(self, lease_s: float) -> None:
        self._lease_s = lease_s
        self._first_seen: dict[tuple[str, LeaseState], float] = {}

    def find_unowned(self, states: Mapping[str, LeaseState]) -> set[str]:
        now = time.monotonic()
        self._first_seen = {each: self._first_seen.get(each, now) for each in states.items()}
        return {
            job_id
            for (job_id, state), since in self._first_seen.items()
            if state.renewed_at == _RELEASED or now - since > self._lease_s
        }


class Lease:
    def __init__(self, folder: Path, after: LeaseState) -> None:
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
        """Return whether the lease is still held."""
        with contextlib.suppress(FileNotFoundError):
            os.utime(self._path)
            return read_lease(self._folder).number == self._number
        return False

    def remove_older(self) -> None:
        for number in _renewal_times(self._folder):
            if number < self._number:
                _path(self._folder, number).unlink(missing_ok=True)

    def release(self) -> None:
        with contextlib.suppress(OSError):  # It will lapse.
            self.remove_older()
            os.utime(self._path, (_RELEASED, _RELEASED))


def _path(folder: Path, number: int) -> Path:
    return folder / f"lease.{number}"


def _renewal_times(folder: Path) -> dict[int, float]:
    times = {}
    with contextlib.suppress(FileNotFoundError):
        for path in folder.glob("lease.*"):
            # Opened, because NFS answers a plain stat from its cache.
            with contextlib.suppress(FileNotFoundError, ValueError), path.open("rb") as file:
                times[int(path.suffix[1:])] = os.fstat(file.fileno()).st_mtime
    return times
