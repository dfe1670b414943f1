"""Gives freed memory back to the kernel, so that an idle process does not stay at its peak."""

import asyncio
import ctypes
import platform
import time
from collections.abc import Callable
from typing import NoReturn

_INTERVAL_S = 2.0
_IDLE_CPU_S = 0.1
"""In one interval. Heartbeats and probes take less."""


def release_memory() -> None:
    """Hand back to the kernel the freed memory that glibc's allocator would keep."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


async def release_memory_when_idle(*caches: Callable[[], None]) -> NoReturn:
    """`caches` each free what a library keeps for reuse. A busy process keeps it all."""
    released_at = 0.0
    while True:
        before = time.process_time()
        await asyncio.sleep(_INTERVAL_S)
        if time.process_time() - before < _IDLE_CPU_S < before - released_at:
            for release in (*caches, release_memory):
                await asyncio.to_thread(release)
            released_at = time.process_time()
