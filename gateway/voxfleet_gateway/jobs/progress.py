"""How far a job has come, and how long the rest should take."""

import time

from voxfleet_gateway.jobs.records import Stored

_NEARLY = 0.99
"""Only a completed job is at 1."""


class Progress(Stored):
    fraction: float = 0
    remaining_s: float | None = None


class Meter:
    """It never goes back, and what is only recalled does not count towards the pace."""

    def __init__(self, earlier: Progress) -> None:
        self.progress = Progress(fraction=earlier.fraction)
        self.has_new_work = False
        self._start = time.monotonic(), earlier.fraction

    def reached(self, fraction: float, is_recalled: bool = False) -> None:
        fraction = min(max(fraction, self.progress.fraction), _NEARLY)
        self.has_new_work |= not is_recalled
        if is_recalled:
            self._start = time.monotonic(), fraction
            self.progress = Progress(fraction=fraction)
        elif fraction > self.progress.fraction:
            since, first = self._start
            remaining_s = (1 - fraction) * (time.monotonic() - since) / (fraction - first)
            self.progress = Progress(fraction=fraction, remaining_s=remaining_s)
