"""Why this gateway last had to put each job aside, and when it may try again.

They are kept in memory, because the fault may be that nothing can be written.
"""

import time
from collections.abc import Container
from dataclasses import dataclass
from enum import StrEnum

from voxfleet_gateway.storage.files import is_out_of_room
from voxfleet_shared.errors import DiskFullError, UnavailableError, UnknownModelError

_LONGEST_REST_S = 60
_MOST_STORAGE_FAULTS = 10


class WaitReason(StrEnum):
    WORKERS = "workers"
    DISK = "disk"
    STORAGE = "storage"
    """A file cannot be read or written, though not for want of room."""

    @classmethod
    def behind(cls, error: Exception) -> "WaitReason | None":
        """None for a fault that waiting would not mend."""
        if isinstance(error, UnavailableError | UnknownModelError | ConnectionError | TimeoutError):
            return cls.WORKERS
        if isinstance(error, OSError):
            return cls.DISK if is_out_of_room(error) else cls.STORAGE
        return cls.DISK if isinstance(error, DiskFullError) else None


@dataclass(frozen=True)
class Backoff:
    lack: WaitReason | None = None
    in_a_row: int = 0
    rests_until: float = 0

    @property
    def is_over(self) -> bool:
        return self.rests_until <= time.monotonic()

    @property
    def is_final(self) -> bool:
        """Workers and room come back, however long that takes, but a bad file may never heal."""
        return self.lack is WaitReason.STORAGE and self.in_a_row >= _MOST_STORAGE_FAULTS


class Backoffs:
    def __init__(self) -> None:
        self._last: dict[str, Backoff] = {}

    def of(self, job_id: str) -> Backoff:
        return self._last.get(job_id, Backoff())

    def add(self, job_id: str, error: Exception, beat_s: float) -> Backoff:
        last, lack = self.of(job_id), WaitReason.behind(error)
        in_a_row = last.in_a_row + 1 if lack is last.lack else 1
        rest_s = min(beat_s * 2 ** min(in_a_row, 10), _LONGEST_REST_S)
        self._last[job_id] = Backoff(lack, in_a_row, time.monotonic() + rest_s)
        return self._last[job_id]

    def forget(self, job_id: str) -> None:
        self._last.pop(job_id, None)

    def keep_only(self, job_ids: Container[str]) -> None:
        self._last = {job_id: last for job_id, last in self._last.items() if job_id in job_ids}
