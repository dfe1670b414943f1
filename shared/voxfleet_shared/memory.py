"""Gives an idle process's freed memory back, and spares a starting one needless collections."""

import asyncio
import contextlib
import ctypes
import gc
import platform
import time
from collections.abc import Callable, Iterator
from typing import NoReturn

_INTERVAL_S = 2.0
_IDLE_CPU_S = 0.1
"""In one interval. Heartbeats and probes take less."""
_LOADING_THRESHOLD = 200_000
"""New objects between collections. Importing PyTorch makes about as many."""
_M_ARENA_MAX = -8


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """For a process's start. Modules last until it exits, so no collection need look at them."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextlib.contextmanager
def collecting_seldom() -> Iterator[None]:
    """For loading a model, which imports its runtime. Its objects may be garbage later."""
    usual = gc.get_threshold()
    gc.set_threshold(_LOADING_THRESHOLD)
    try:
        yield
        gc.collect()  # Or they would be scanned once in each generation, during requests.
    finally:
        gc.set_threshold(*usual)


def use_one_malloc_arena() -> None:
    """Call this before threads start. Otherwise each keeps the most memory that it has needed.

    glibc gives a thread an arena of its own, and `malloc_trim` never shrinks one from the top.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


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
