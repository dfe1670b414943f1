"""The request context. asyncio tasks inherit it, so no pipeline has to pass it along."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field

from voxfleet_shared.errors import VoxfleetError

_CURRENT: ContextVar["RequestContext"] = ContextVar("request_context")


@dataclass
class RequestContext:
    """The request, call or job that the running code serves."""

    id: str = ""
    caller: str = ""
    """An API key's name, or else a client address. Queues are fair between callers."""
    seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    """The time spent on each step, summed over tasks, for the Server-Timing header."""
    failure: VoxfleetError | None = None
    """Includes an error that was reported in a stream, after the HTTP status had been sent."""

    @staticmethod
    def current() -> "RequestContext":
        return _CURRENT.get(None) or RequestContext()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        token = _CURRENT.set(self)
        try:
            yield
        finally:
            _CURRENT.reset(token)
