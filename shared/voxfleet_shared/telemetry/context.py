"""Whom the running code works for. Tasks inherit it, so no pipeline has to pass it on."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field

from voxfleet_shared.errors import VoxfleetError

_CURRENT: ContextVar["RequestContext"] = ContextVar("request_context")


@dataclass
class RequestContext:
    """A request, a call or a job."""

    id: str = ""
    caller: str = ""
    """A key's name, or else an address. Callers take turns."""
    seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    """What it has spent on each step, summed over its tasks."""
    failure: VoxfleetError | None = None
    """Also one that was told in a stream, after the status had gone out."""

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
