"""Lets work in, or refuses it at once with a 429. Each gateway counts for itself."""

import contextlib
import math
import time
from collections.abc import Iterator

from cachetools import TTLCache
from prometheus_client import Gauge

from voxfleet_gateway.limits import ConcurrencyLimiter
from voxfleet_shared.config import Settings
from voxfleet_shared.errors import BusyError

_SECOND_NS = 10**9
_MINUTE_NS = 60 * _SECOND_NS
_MOST_CALLERS = 1 << 16
_OPEN = {
    "requests": Gauge("voxfleet_requests_open", "Requests that hold a seat"),
    "sessions": Gauge("voxfleet_sessions", "Open Realtime sessions"),
}


class RateLimiter:
    def __init__(self, settings: Settings) -> None:
        self._seats = {kind: ConcurrencyLimiter(getattr(settings, f"max_{kind}")) for kind in _OPEN}
        self._paid_until = TTLCache[str, int](_MOST_CALLERS, 60)

    @contextlib.contextmanager
    def seat(self, kind: str, caller: str, own: Settings) -> Iterator[None]:
        """`kind` is requests or sessions, and `own` has the limits of the caller's key."""
        seats, limit = self._seats[kind], f"max_{kind}"
        if not seats.has_room_for(caller):
            raise BusyError(f"This gateway holds {seats.count} {kind} at once", limit)
        if seats.held[caller] >= (most := getattr(own, limit)):
            raise BusyError(f"This key may have {most} {kind} at once", limit)
        self._spend(caller, own.requests_per_minute)
        with seats.taken_by(caller), _OPEN[kind].track_inprogress():
            yield

    def _spend(self, caller: str, per_minute: int) -> None:
        """Each request uses up its part of a minute, and a caller may be a minute ahead."""
        now = time.monotonic_ns()
        until = max(self._paid_until.get(caller, now), now) + _MINUTE_NS // per_minute
        if (early := until - now - _MINUTE_NS) > 0:
            message = f"A caller may make {per_minute} requests a minute"
            raise BusyError(message, "requests_per_minute", math.ceil(early / _SECOND_NS))
        self._paid_until[caller] = until
