"""Exponential backoff for jobs: why each last had to pause, and when to retry it.

This state is kept in memory, because the failure may be that nothing can be written.
"""

import time
from collections.abc import Container
from dataclasses import dataclass
from enum import StrEnum

from voxfleet_gateway.storage.files import is_disk_full
from voxfleet_shared.errors import DiskFullError, UnavailableError, UnknownModelError

_MAX_DELAY_S = 60
_MAX_STORAGE_FAILURES = 10


class WaitReason(StrEnum):
    WORKERS = "workers"
    DISK = "disk"
    STORAGE = "storage"
    """A file cannot be read or written, though the disk is not full."""

    @classmethod
    def from_error(cls, error: Exception) -> "WaitReason | None":
        """Return None for an error that waiting would not fix."""
        if isinstance(error, UnavailableError | UnknownModelError | ConnectionError | TimeoutError):
            return cls.WORKERS
        if isinstance(error, OSError):
            return cls.DISK if is_disk_full(error) else cls.STORAGE
        return cls.DISK if isinstance(error, DiskFullError) else None


@dataclass(frozen=True)
class Backoff:
    reason: WaitReason | None = None
    failures: int = 0
    retry_at: float = 0

    @property
    def is_over(self) -> bool:
        return self.retry_at <= time.monotonic()

    @property
    def is_final(self) -> bool:
        """Workers and disk space come back eventually, but a bad file may never recover."""
        return self.reason is WaitReason.STORAGE and self.failures >= _MAX_STORAGE_FAILURES


class Backoffs:
    def __init__(self) -> None:
        self._last: dict[str, Backoff] = {}

    def of(self, job_id: str) -> Backoff:
        return self._last.get(job_id, Backoff())

    def add(self, job_id: str, error: Exception, base_s: float) -> Backoff:
        last, reason = self.of(job_id), WaitReason.from_error(error)
        failures = last.failures + 1 if reason is last.reason else 1
        delay_s = min(base_s * 2 ** min(failures, 10), _MAX_DELAY_S)
        self._last[job_id] = Backoff(reason, failures, time.monotonic() + delay_s)
        return self._last[job_id]

    def forget(self, job_id: str) -> None:
        self._last.pop(job_id, None)

    def keep_only(self, job_ids: Container[str]) -> None:
        self._last = {job_id: last for job_id, last in self._last.items() if job_id in job_ids}
