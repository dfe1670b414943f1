"""Shares a machine's cores among its workers: all for a lone one, equal parts when several work."""

import contextlib
import math
import os
import sys
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path

import psutil

GIVING_WAY = ContextVar("giving_way", default=False)
"""The work in hand runs in a thread that has stepped back, and takes what live calls leave."""

_CGROUP_QUOTA = Path("/sys/fs/cgroup/cpu.max")
_CGROUP_MEMORY = Path("/sys/fs/cgroup/memory.max")
_NICENESS = 10
"""About a tenth of a contested core, so that a file still gets on."""


def usable_cores() -> int:
    """Physical cores, within this process's affinity and its container's quota."""
    limits = [psutil.cpu_count(logical=False) or os.cpu_count() or 1]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    with contextlib.suppress(OSError, ValueError):
        quota, period = _CGROUP_QUOTA.read_text().split()
        limits.append(math.ceil(int(quota) / int(period)))
    return min(limits)


def usable_memory() -> int:
    """Bytes that are available, within the container's limit."""
    limits = [psutil.virtual_memory().available]
    with contextlib.suppress(OSError, ValueError):
        limits.append(int(_CGROUP_MEMORY.read_text()))
    return min(limits)


def step_back() -> None:
    """Lower the priority of this thread and of those that it starts. It cannot be raised again."""
    if sys.platform == "linux":  # Elsewhere a priority is the whole process's.
        with contextlib.suppress(PermissionError):  # It is lower already.
            os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), _NICENESS)


class Cores:
    """`marker` is a file that exists while this worker is busy, in a folder shared with the rest.

    Nobody waits for anybody, so a frozen worker slows its neighbours but never stops them.
    """

    def __init__(self, threads: int | None = None, marker: Path | None = None) -> None:
        self.most = threads or usable_cores()
        self._marker = None if threads else marker
        if marker:
            marker.unlink(missing_ok=True)  # Left by a predecessor that died at work.

    @property
    def shared(self) -> bool:
        return self._marker is not None

    def share(self) -> int:
        """How many threads to use now."""
        if GIVING_WAY.get():
            return max(1, self.most // 2)
        if self._marker:
            with contextlib.suppress(FileNotFoundError):
                busy = len(os.listdir(self._marker.parent))  # noqa: PTH208 - it is asked every step
                return max(1, self.most // max(1, busy))
        return self.most

    @contextlib.contextmanager
    def busy(self) -> Iterator[None]:
        if self._marker:
            self._marker.parent.mkdir(exist_ok=True)
            self._marker.touch()
        try:
            yield
        finally:
            if self._marker:
                self._marker.unlink(missing_ok=True)
