"""Cuts lines early when a listener would otherwise hear a gap. It goes by estimates alone."""

import time
from collections.abc import Callable

from voxfleet_gateway.tts.frontend import lengths
from voxfleet_gateway.tts.frontend.chunker import Pause, TextChunk, TextChunker

_WIDTH_PER_SECOND = 17
_LATENCY_S = 0.4
_SYNTHESIS_SHARE = 0.3
"""A line is expected to take `_LATENCY_S` to make, and this part of its own length."""
_PATIENCE_S = 0.25
"""A quick model reaches the end of a clause within this, which is a better place to cut."""


class Pacer:
    def __init__(self, speed: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._width_per_second = _WIDTH_PER_SECOND * speed
        self._clock = clock
        self._plays_until = 0.0
        self._waiting_since: float | None = None

    def count(self, item: TextChunk | Pause) -> None:
        """It has gone to the workers."""
        if isinstance(item, Pause):
            seconds = item.seconds
        else:
            seconds = lengths.width_of(item.text) / self._width_per_second
        self._plays_until = max(self._plays_until, self._clock()) + seconds
        self._waiting_since = None

    def due(self, script: TextChunker) -> list[TextChunk]:
        """Whatever of the unfinished sentence can wait no longer."""
        now, width = self._clock(), script.held_width
        self._waiting_since = self._waiting_since or now
        making_s = _LATENCY_S + _SYNTHESIS_SHARE * width / self._width_per_second
        if now + making_s < self._plays_until:
            return []
        is_slow = now - self._waiting_since >= _PATIENCE_S
        return script.hurry(mid_clause=is_slow or width > lengths.FIRST_LINE.width)
