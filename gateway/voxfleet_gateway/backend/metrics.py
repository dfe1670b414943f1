"""How long a caller waits for the first of a reply."""

import time

from prometheus_client import Histogram

from voxfleet_shared.telemetry.probes import SECONDS

TOKEN = Histogram("voxfleet_first_token_seconds", "From a chat's start", ["model"], buckets=SECONDS)
AUDIO = Histogram("voxfleet_first_audio_seconds", "From its first line", ["model"], buckets=SECONDS)


class FirstOutput:
    def __init__(self, histogram: Histogram, model: str) -> None:
        self._histogram = histogram.labels(model)
        self._started: float | None = time.monotonic()

    def end(self) -> None:
        """Only the first call counts."""
        if self._started is not None:
            self._histogram.observe(time.monotonic() - self._started)
            self._started = None
