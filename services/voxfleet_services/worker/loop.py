"""The batching loop that every role runs. It knows queues and deadlines, but not tensors.

A lone task starts at once, and whatever arrives meanwhile forms the next batch. While calls are
open, low-priority work runs in a separate lane, so that a live task never waits for it.
"""

import asyncio
import contextlib
import errno
import logging
import re
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NoReturn

from opentelemetry.trace import SpanKind
from prometheus_client import Counter, Histogram

from voxfleet_services.roles.handler import Handler
from voxfleet_services.runtime.cpu import LOW_PRIORITY
from voxfleet_services.runtime.watchdog import Watchdog
from voxfleet_shared.bus.consumer import Claim, Consumer
from voxfleet_shared.bus.keys import ModelStage
from voxfleet_shared.bus.replies import TaskResult
from voxfleet_shared.concurrency import background_tasks, cancel_all, race
from voxfleet_shared.config import BusConfig
from voxfleet_shared.errors import ModelLostError, TaskFailedError, VoxfleetError
from voxfleet_shared.messages import Priority
from voxfleet_shared.telemetry import traces
from voxfleet_shared.telemetry.context import RequestContext
from voxfleet_shared.telemetry.probes import LATENCY_BUCKETS

log = logging.getLogger(__name__)

_STAGE = ["model", "role"]
_SIZES = tuple(2**power for power in range(9))
_TASKS = Counter("voxfleet_tasks", "Tasks run", [*_STAGE, "outcome"])
_BATCH_SECONDS = Histogram(
    "voxfleet_batch_seconds", "Time to run a batch", _STAGE, buckets=LATENCY_BUCKETS
)
_BATCH_SIZE = Histogram("voxfleet_batch_size", "Tasks run together", _STAGE, buckets=_SIZES)

_OOM_MESSAGE = re.compile(
    r"out of memory|bad_alloc|alloc_failed|(not|n't|to|failed) allocate|allocation failed"
    r"|start new thread",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class _Lane:
    priorities: Sequence[Priority]
    low_priority: bool = False


class WorkerLoop:
    def __init__(
        self, consumer: Consumer, handler: Handler, config: BusConfig, heartbeat: threading.Event
    ) -> None:
        """The handler sets `heartbeat` to show that long work is making progress."""
        self._watchdog = Watchdog(heartbeat)
        self._consumer = consumer
        self._handler = handler
        self._config = config
        self._batches: dict[asyncio.Task[None], _Lane] = {}

    async def run(self, stop: asyncio.Event) -> None:
        """Work until `stop` is set, then finish the running batches."""
        try:
            async with background_tasks(self._renew_leases(), self._watch_for_hang()):
                while not stop.is_set():
                    await self._claim_or_wait(stop)
                while self._batches:
                    await self._wait_for_batch()
        finally:
            await cancel_all(self._batches)

    async def _claim_or_wait(self, stop: asyncio.Event) -> None:
        lanes = [lane for lane in self._lanes() if self._has_capacity(lane)]
        for lane in lanes:
            if batch := await self._consumer.claim(self._handler.batch_size, lane.priorities):
                self._batches[asyncio.create_task(self._run_batch(batch, lane))] = lane
                return
        if awaited := [priority for lane in lanes for priority in lane.priorities]:
            wakeup = self._consumer.wait_for_tasks(awaited)
        else:  # A call may open, or the handler may raise its concurrency.
            wakeup = asyncio.sleep(self._config.lease_s / 6)
        await race(stop.wait(), self._wait_for_batch(), wakeup)

    def _lanes(self) -> list[_Lane]:
        deprioritised = self._handler.deprioritised if self._consumer.calls_are_open else ()
        urgent = _Lane([priority for priority in Priority if priority not in deprioritised])
        return [urgent, _Lane(deprioritised, low_priority=True)] if deprioritised else [urgent]

    def _has_capacity(self, lane: _Lane) -> bool:
        isolating = any(claim.must_run_alone for claim in self._consumer.held)
        running = sum(each.low_priority == lane.low_priority for each in self._batches.values())
        return not isolating and running < self._handler.concurrency

    async def _wait_for_batch(self) -> None:
        if not self._batches:
            await asyncio.Future()
        ended, _ = await asyncio.wait(self._batches, return_when=asyncio.FIRST_COMPLETED)
        for batch in ended:
            del self._batches[batch]
            batch.result()

    async def _renew_leases(self) -> NoReturn:
        while True:
            await asyncio.sleep(self._config.lease_s / 6)
            await self._consumer.renew()

    async def _watch_for_hang(self) -> NoReturn:
        # Ticks are counted, not timed, so that a pause of the whole machine is no hang.
        limit, tick_s = self._config.task_deadline_s, self._config.lease_s / 6
        while True:
            await asyncio.sleep(tick_s)
            if self._watchdog.tick(tick_s) >= limit:
                raise ModelLostError(f"the {self._consumer.stage} hung for {limit:g} s")

    async def _run_batch(self, batch: Sequence[Claim], lane: _Lane) -> None:
        LOW_PRIORITY.set(lane.low_priority)
        stage, held = self._consumer.stage, self._consumer.held
        with _observe_batch(stage, batch, in_flight=len(held)), self._watchdog.batch():
            outcomes = await self._outcomes(batch)
        for claim, outcome in zip(batch, outcomes, strict=True):
            label = "error" if isinstance(outcome, VoxfleetError) else "ok"
            _TASKS.labels(stage.model, stage.role, label if claim.is_active else "dropped").inc()
            if claim in held:
                await self._consumer.finish(claim, outcome)

    async def _outcomes(self, batch: Sequence[Claim]) -> Sequence[TaskResult]:
        if not any(claim.is_active for claim in batch):
            return [TaskFailedError("Cancelled.")] * len(batch)
        result = await self._attempt(batch)
        if any(claim.is_active for claim in batch):  # A cancellation says nothing about the model.
            self._watchdog.answered(by_model=not isinstance(result, VoxfleetError))
        if not isinstance(result, VoxfleetError):
            return result
        if len(batch) == 1:
            return [result]
        # One bad input must not fail the rest of its batch.
        return [outcome for claim in batch for outcome in await self._outcomes([claim])]

    async def _attempt(self, batch: Sequence[Claim]) -> Sequence[TaskResult] | VoxfleetError:
        try:
            return await self._handler.run(batch)
        except ModelLostError:
            raise
        except VoxfleetError as error:
            return error
        except Exception as error:
            log.exception("a batch failed")
            kind, was_oom = type(error).__name__, is_out_of_memory(error)
        # Outside the except block, because the traceback keeps the batch's tensors alive.
        await self._check_model()
        if was_oom and len(batch) == 1:
            self._requeue_after_oom(batch[0])
        return TaskFailedError(f"The {self._consumer.stage} failed with {kind}.")

    def _requeue_after_oom(self, claim: Claim) -> None:
        """Requeue the task: memory may be free later, in another worker, or after a restart."""
        if claim.must_run_alone:
            raise ModelLostError(f"the {self._consumer.stage} keeps running out of memory")
        self._consumer.abandon(claim)

    async def _check_model(self) -> None:
        """After some errors a GPU fails every task instantly, and so would attract all the work."""
        try:
            await self._handler.check()
        except Exception as error:
            raise ModelLostError(f"the {self._consumer.stage} has broken: {error!r}") from None


@contextlib.contextmanager
def _observe_batch(stage: ModelStage, batch: Sequence[Claim], in_flight: int) -> Iterator[None]:
    """Record a batch's metrics, spans and log line.

    `in_flight` includes the worker's other tasks, since an engine batches those itself.
    """
    _BATCH_SIZE.labels(stage.model, stage.role).observe(in_flight)
    with contextlib.ExitStack() as stack:
        for claim in batch:
            attributes = {"voxfleet.batch_size": in_flight, "voxfleet.lapses": claim.lapses}
            parent = traces.from_headers(claim.origin.trace)
            span = stack.enter_context(traces.span(str(stage), SpanKind.SERVER, attributes, parent))
        if len(batch) == 1:
            stack.enter_context(traces.as_current(span))
        request_ids = dict.fromkeys(claim.origin.request_id for claim in batch)
        stack.enter_context(RequestContext(",".join(request_ids)).running())
        stack.enter_context(_BATCH_SECONDS.labels(stage.model, stage.role).time())
        log.debug("running a batch", extra={"fields": {"model": stage.model, "tasks": len(batch)}})
        yield


def is_out_of_memory(error: BaseException | None) -> bool:
    """Most runtimes report running out of memory only in the error's message."""
    if error is None:
        return False
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return True
    # A ValueError may only be quoting the caller.
    matches = not isinstance(error, ValueError | LookupError) and _OOM_MESSAGE.search(str(error))
    return bool(matches) or is_out_of_memory(error.__cause__)
