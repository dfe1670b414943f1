"""A batch's metrics, spans and log line."""

import contextlib
import logging
from collections.abc import Iterator, Sequence

from opentelemetry.trace import SpanKind
from prometheus_client import Counter, Histogram

from voxfleet_shared.bus.consumer import Claim
from voxfleet_shared.bus.keys import Stage
from voxfleet_shared.bus.replies import Outcome
from voxfleet_shared.errors import VoxfleetError
from voxfleet_shared.telemetry import traces
from voxfleet_shared.telemetry.context import RequestContext
from voxfleet_shared.telemetry.probes import SECONDS

log = logging.getLogger(__name__)

_STAGE = ["model", "role"]
_SIZES = tuple(2**power for power in range(9))
_TASKS = Counter("voxfleet_tasks", "Tasks run", [*_STAGE, "outcome"])
_BATCH_SECONDS = Histogram("voxfleet_batch_seconds", "Time to run a batch", _STAGE, buckets=SECONDS)
_BATCH_SIZE = Histogram("voxfleet_batch_size", "Tasks run together", _STAGE, buckets=_SIZES)


@contextlib.contextmanager
def observing(stage: Stage, batch: Sequence[Claim], together: int) -> Iterator[None]:
    """`together` also counts the worker's other tasks, since an engine batches those itself."""
    _BATCH_SIZE.labels(stage.model, stage.role).observe(together)
    with contextlib.ExitStack() as stack:
        for claim in batch:
            attributes = {"voxfleet.batch_size": together, "voxfleet.lapses": claim.lapses}
            parent = traces.from_headers(claim.origin.trace)
            span = stack.enter_context(traces.span(str(stage), SpanKind.SERVER, attributes, parent))
        if len(batch) == 1:
            stack.enter_context(traces.as_current(span))
        request_ids = dict.fromkeys(claim.origin.request_id for claim in batch)
        stack.enter_context(RequestContext(",".join(request_ids)).running())
        stack.enter_context(_BATCH_SECONDS.labels(stage.model, stage.role).time())
        log.debug("running a batch", extra={"facts": {"model": stage.model, "tasks": len(batch)}})
        yield


def count(stage: Stage, claim: Claim, outcome: Outcome) -> None:
    ending = "error" if isinstance(outcome, VoxfleetError) else "ok"
    _TASKS.labels(stage.model, stage.role, ending if claim.wanted else "dropped").inc()
