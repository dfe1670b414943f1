"""CPU tuning for a worker: its share of the cores, thread priority, OpenMP and malloc."""

import contextlib
import ctypes
import math
import os
import platform
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from pathlib import Path
from typing import TypeVar

import psutil

T = TypeVar("T")
R = TypeVar("R")

LOW_PRIORITY = ContextVar("low_priority", default=False)
"""Whether the current batch runs in a low-priority thread, on what live calls leave over."""

_CGROUP_QUOTA = Path("/sys/fs/cgroup/cpu.max")
_CGROUP_MEMORY = Path("/sys/fs/cgroup/memory.max")
_NICENESS = 10
"""Gives about a tenth of a contended core, so that a file still makes progress."""

# Between parallel regions an OpenMP thread spins before it sleeps. The default spin takes whole
# time slices from a neighbour; this one still bridges the gaps within one inference.
_OPENMP = {"GOMP_SPINCOUNT": "10000", "KMP_BLOCKTIME": "1"}

# glibc hands large blocks back to the kernel at once, so every activation would be page-faulted in
# anew. These are mallopt's M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD.
_MALLOC = {-1: 256 << 20, -2: 64 << 20, -3: 32 << 20}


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


def lower_thread_priority() -> None:
    """Lower the priority of this thread and of those that it starts. This cannot be undone."""
    if sys.platform == "linux":  # Elsewhere the priority applies to the whole process.
        with contextlib.suppress(PermissionError):  # It is lower already.
            os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), _NICENESS)


class Cores:
    """Divides the cores among a machine's busy workers, so that a lone one gets them all.

    `marker` is a file that exists while this worker is busy, in a folder shared with the others. No
    worker waits for another, so a frozen one slows its neighbours but never stops them.
    """

    def __init__(self, threads: int | None = None, marker: Path | None = None) -> None:
        self.max_threads = threads or usable_cores()
        self._marker = None if threads else marker
        self._calls = 0
        self._lock = threading.Lock()
        if marker:
            marker.unlink(missing_ok=True)  # Left by a predecessor that died while busy.

    @property
    def shared(self) -> bool:
        return self._marker is not None

    def share(self) -> int:
        """How many threads to use now."""
        if LOW_PRIORITY.get():
            return max(1, self.max_threads // 2)
        if self._marker:
            with contextlib.suppress(FileNotFoundError):
                busy = len(os.listdir(self._marker.parent))  # noqa: PTH208 - called at every step
                return max(1, self.max_threads // max(1, busy))
        return self.max_threads

    @contextlib.contextmanager
    def busy(self) -> Iterator[None]:
        self._count(1)
        try:
            yield
        finally:
            self._count(-1)

    def _count(self, change: int) -> None:
        """Several threads may compute at once, and the marker stays until the last is done."""
        with self._lock:
            was_busy = bool(self._calls)
            self._calls += change
            if not self._marker or was_busy == bool(self._calls):
                return
            if self._calls:
                self._marker.parent.mkdir(exist_ok=True)
                self._marker.touch()
            else:
                self._marker.unlink(missing_ok=True)


class ThreadTeam:
    """Threads for a network that divides its own work. Concurrent calls share them equally."""

    def __init__(self, cores: Cores) -> None:
        self._cores = cores
        self._pool = ThreadPoolExecutor(cores.max_threads)
        self._callers: set[int] = set()

    @contextlib.contextmanager
    def shared(self) -> Iterator[None]:
        if not LOW_PRIORITY.get():
            self._callers.add(threading.get_ident())
        try:
            yield
        finally:
            self._callers.discard(threading.get_ident())

    def size(self) -> int:
        """The caller's share now. At low priority it is alone, as the pool is not niced with it."""
        if LOW_PRIORITY.get():
            return 1
        return max(1, self._cores.share() // max(1, len(self._callers)))

    def map(self, work: Callable[[T], R], items: Iterable[T]) -> list[R]:
        return list(self._pool.map(work, items) if self.size() > 1 else map(work, items))

    def together(self, work: Callable[[], object]) -> None:
        """Run `work` here and on the team's other threads, which help it and are not waited for."""
        for _ in range(self.size() - 1):
            self._pool.submit(work)
        work()

    def side_by_side(self, first: Callable[[], R], second: Callable[[], R]) -> tuple[R, R]:
        """Run `second` as another caller, if there are threads to share with it."""
        if self.size() == 1:
            return first(), second()
        # Not in the pool, where it could wait for work of its own that is queued behind it.
        with ThreadPoolExecutor(1) as helper:
            self._callers.add(caller := helper.submit(threading.get_ident).result())
            other = helper.submit(second)
            other.add_done_callback(lambda _: self._callers.discard(caller))
            return first(), other.result()


def tune_process() -> None:
    """Call this before a model's libraries are loaded."""
    for name, value in _OPENMP.items():
        os.environ.setdefault(name, value)
    tune_allocator()


def tune_allocator() -> None:
    is_tuned = "glibc.malloc." in os.environ.get("GLIBC_TUNABLES", "")
    if platform.libc_ver()[0] == "glibc" and not is_tuned:
        for parameter, size in _MALLOC.items():
            ctypes.CDLL(None).mallopt(parameter, size)
