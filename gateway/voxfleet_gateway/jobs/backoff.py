"""Exponential backoff for jobs: why each last had to pause, and when to retry it.

This state is kept in memory, because the failure may be that nothing can be written.
"""

import time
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
    def is_final(self) -> bool:
        """Workers and disk space come back eventually, but a bad file may never recover."""
        return self.reason is WaitReason.STORAGE and self.failures >= _MAX_STORAGE_FAILURES

    def after(self, error: Exception, base_s: float) -> "Backoff":
        reason = WaitReason.from_error(error)
        failures = self.failures + 1 if reason is self.reason else 1
        delay_s = min(base_s * 2 ** min(failures, 10), _MAX_DELAY_S)
        return Backoff(reason, failures, time.monotonic() + delay_s)
