"""Concurrency, rate and thread limits, shared fairly between callers. Each gateway has its own."""

import asyncio
import contextlib
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import TypeVar
from weakref import WeakValueDictionary

from cachetools import TTLCache
from prometheus_client import Gauge

from voxfleet_shared.config import Settings
from voxfleet_shared.errors import RateLimitError
from voxfleet_shared.telemetry.context import RequestContext

T = TypeVar("T")
_INLINE_BYTES = 32 << 10
"""A smaller input is processed in about the time that a hand-off to a thread takes."""
_SECOND_NS = 10**9
_MINUTE_NS = 60 * _SECOND_NS
_MAX_CALLERS = 1 << 16
_OPEN = {
    "requests": Gauge("voxfleet_requests_open", "Requests that hold a concurrency slot"),
    "sessions": Gauge("voxfleet_sessions", "Open Realtime sessions"),
}
_threads: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


async def offload(size_bytes: int, work: Callable[[], T]) -> T:
    """Run work on a large input in a thread. Each caller gets one, so none can take them all."""
    if size_bytes < _INLINE_BYTES:
        return work()
    async with _threads.setdefault(RequestContext.current().caller, asyncio.Lock()):
        return await asyncio.to_thread(work)


class ConcurrencyLimiter:
    """Slots that callers share fairly.

    A lone caller may take every slot. Running work cannot be preempted, so a caller with less than
    an equal share is then admitted as well, up to twice the limit in all.
    """

    def __init__(self, count: int) -> None:
        self.count = count
        self.held: Counter[str] = Counter()

    def can_acquire(self, caller: str) -> bool:
        taken, share = self.held.total(), self.count / len(self.held.keys() | {caller})
        return taken < self.count or (taken < 2 * self.count and self.held[caller] < share)

    @contextlib.contextmanager
    def acquire(self, caller: str) -> Iterator[None]:
        self.held[caller] += 1
        try:
            yield
        finally:
            self.held -= Counter([caller])


class RateLimiter:
    """Admits a request or a session, or refuses it at once with a 429."""

    def __init__(self, settings: Settings) -> None:
        self._limiters = {
            kind: ConcurrencyLimiter(getattr(settings, f"max_{kind}")) for kind in _OPEN
        }
        self._arrival_times = TTLCache[str, int](_MAX_CALLERS, 60)

    def reconfigure(self, settings: Settings) -> None:
        """Callers keep the slots that they hold, and what they have used of their rate."""
        for kind, limiter in self._limiters.items():
            limiter.count = getattr(settings, f"max_{kind}")

    @contextlib.contextmanager
    def admit(self, kind: str, caller: str, key_settings: Settings) -> Iterator[None]:
        """Hold a slot of `kind`, requests or sessions, within the gateway's and key's limits."""
        limiter, limit = self._limiters[kind], f"max_{kind}"
        if not limiter.can_acquire(caller):
            raise RateLimitError(f"This gateway holds {limiter.count} {kind} at once", limit)
        if limiter.held[caller] >= (maximum := getattr(key_settings, limit)):
            raise RateLimitError(f"This key may have {maximum} {kind} at once", limit)
        self._check_rate(caller, key_settings.requests_per_minute)
        with limiter.acquire(caller), _OPEN[kind].track_inprogress():
            yield

    def _check_rate(self, caller: str, per_minute: int) -> None:
        """GCRA: a request costs its share of a minute, and a caller may burst a minute's worth."""
        now = time.monotonic_ns()
        arrival = max(self._arrival_times.get(caller, now), now) + _MINUTE_NS // per_minute
        if (early := arrival - now - _MINUTE_NS) > 0:
            message = f"A caller may make {per_minute} requests a minute"
            raise RateLimitError(message, "requests_per_minute", math.ceil(early / _SECOND_NS))
        self._arrival_times[caller] = arrival
