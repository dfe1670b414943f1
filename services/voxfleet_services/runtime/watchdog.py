"""Detects work that has hung, even while other work in the same worker makes progress.

Three things have a timer, and any of them may expire:

- A computation, while its thread runs it. Only its own steps reset it, never a neighbour's.
- A batch, which may be waiting for its turn. Any step of the model resets it, but not the rejection
  of another batch, which needs no model.
- The worker, while it has batches. This timer outlives them, since callers give up on a hung model.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")


@dataclass(eq=False)
class _Timer:
    seconds: float = 0


_BATCH: ContextVar[tuple["Watchdog", _Timer]] = ContextVar("batch")
_COMPUTATION: ContextVar[_Timer] = ContextVar("computation")


class Heartbeat(threading.Event):
    """When set from within a timed computation, it also resets that computation's timer."""

    def set(self) -> None:
        super().set()
        if timer := _COMPUTATION.get(None):
            timer.seconds = 0


class Watchdog:
    def __init__(self, heartbeat: threading.Event) -> None:
        self._heartbeat = heartbeat
        self._worker = _Timer()
        self._batches: set[_Timer] = set()
        self._computations: set[_Timer] = set()

    def tick(self, seconds: float) -> float:
        """Advance the timers, and return the longest time that anything has made no progress."""
        shared = [self._worker, *self._batches] if self._batches else []
        timers = [*shared, *self._computations.copy()]  # Other threads change that set.
        for timer in timers:
            timer.seconds += seconds
        if self._heartbeat.is_set():
            self._heartbeat.clear()
            for timer in (self._worker, *self._batches):
                timer.seconds = 0
        return max((timer.seconds for timer in timers), default=0)

    @contextlib.contextmanager
    def batch(self) -> Iterator[None]:
        with _running(self._batches) as timer:
            _BATCH.set((self, timer))
            yield

    def answered(self, by_model: bool) -> None:
        """Record that the current batch has an outcome that is still wanted."""
        self._worker.seconds = _BATCH.get()[1].seconds = 0
        if by_model:
            self._heartbeat.set()

    def compute(self, work: Callable[[], T]) -> T:
        with _running(self._computations) as timer:
            token = _COMPUTATION.set(timer)
            try:
                return work()
            finally:
                _COMPUTATION.reset(token)


def with_watchdog(work: Callable[[], T]) -> Callable[[], T]:
    """Wrap a batch's blocking work for another thread. `Runtime.compute` does this itself."""
    if not (batch := _BATCH.get(None)):
        return work
    watchdog, _ = batch
    return lambda: watchdog.compute(work)


@contextlib.contextmanager
def _running(timers: set[_Timer]) -> Iterator[_Timer]:
    timers.add(timer := _Timer())
    try:
        yield timer
    finally:
        timers.remove(timer)
