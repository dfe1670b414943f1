"""Limits on concurrency and on threads, shared fairly between callers."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
from typing import TypeVar
from weakref import WeakValueDictionary

from voxfleet_shared.telemetry.context import RequestContext

T = TypeVar("T")
MB = 1 << 20
_INLINE_BYTES = 32 << 10
"""Less than this is dealt with in about the time that it takes to hand it to a thread."""
_threads: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


async def offload(size_bytes: int, work: Callable[[], T]) -> T:
    """Work on a large input gets a thread. Each caller has one, so that none can take them all."""
    if size_bytes < _INLINE_BYTES:
        return work()
    async with _threads.setdefault(RequestContext.current().caller, asyncio.Lock()):
        return await asyncio.to_thread(work)


class ConcurrencyLimiter:
    """A lone caller may take them all, since work cannot be taken back.

    Whoever holds less than an equal share is then let in as well, up to as many again.
    """

    def __init__(self, count: int) -> None:
        self.count = count
        self.held: Counter[str] = Counter()

    def has_room_for(self, caller: str) -> bool:
        taken, share = self.held.total(), self.count / len(self.held.keys() | {caller})
        return taken < self.count or (taken < 2 * self.count and self.held[caller] < share)

    @contextlib.contextmanager
    def taken_by(self, caller: str) -> Iterator[None]:
        self.held[caller] += 1
        try:
            yield
        finally:
            self.held -= Counter([caller])
