"""How long tasks wait and run, as their gateway sees it, which outlasts their workers."""

import time

from prometheus_client import Counter, Histogram

from voxfleet_shared.bus.keys import Stage
from voxfleet_shared.bus.replies import Reply
from voxfleet_shared.messages import Priority
from voxfleet_shared.telemetry.context import RequestContext
from voxfleet_shared.telemetry.probes import SECONDS

_STAGE = ["model", "role"]
_WAIT = Histogram(
    "voxfleet_queue_wait_seconds", "Until a task was taken", [*_STAGE, "priority"], buckets=SECONDS
)
_RUN = Histogram("voxfleet_task_seconds", "From then to its last reply", _STAGE, buckets=SECONDS)
_RETRIES = Counter("voxfleet_retries", "Work that was done again", [*_STAGE, "cause"])


def count_retries(stage: Stage, cause: str, count: int = 1) -> None:
    _RETRIES.labels(stage.model, stage.role, cause).inc(count)


class Stopwatch:
    """It keeps its context up to date with every reply, since a stream's headers go out early."""

    def __init__(self, stage: Stage, priority: Priority) -> None:
        self._stage = stage
        self._priority = priority
        self._spent = RequestContext.current().seconds
        self._started = self._last = time.monotonic()

    def lap(self, reply: Reply) -> None:
        model, role, now = self._stage.model, self._stage.role, time.monotonic()
        if reply.index == 0:
            waited_s = min(reply.waited_s, now - self._started)
            self._started = self._last = self._started + waited_s
            self._spent[f"{role}-queue"] += waited_s
            _WAIT.labels(model, role, self._priority).observe(waited_s)
            count_retries(self._stage, "takeover", reply.takeovers)
        self._spent[role] += now - self._last
        self._last = now
        if reply.is_last:
            _RUN.labels(model, role).observe(now - self._started)
