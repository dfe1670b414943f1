"""The gateway's end of the queues.

The gateway owns a task until its last reply arrives. It keeps the input and resubmits the task
every second, which does nothing unless Redis has lost it.

All deltas of a streamed reply come from one attempt. A worker that takes over starts from the input
and knows nothing of earlier deltas, so the stream raises `StreamBrokenError`, and its owner sends a
new task that carries the tokens so far.
"""

import asyncio
import contextlib
import functools
import itertools
import math
import time
import uuid
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

from opentelemetry.trace import SpanKind
from prometheus_client import Counter, Histogram
from pydantic import TypeAdapter

from voxfleet_shared.bus import keys
from voxfleet_shared.bus.connection import Bus
from voxfleet_shared.bus.keys import ModelStage
from voxfleet_shared.bus.registry import WorkerRegistry
from voxfleet_shared.bus.replies import Reply
from voxfleet_shared.errors import StreamBrokenError, UnavailableError
from voxfleet_shared.messages import Priority, Task, TraceContext
from voxfleet_shared.telemetry import traces
from voxfleet_shared.telemetry.context import RequestContext
from voxfleet_shared.telemetry.probes import LATENCY_BUCKETS

T = TypeVar("T")

_RESUBMIT_S = 1.0
_BLOCK_MS = 2000
_STAGE_LABELS = ["model", "role"]
_QUEUE_WAIT = Histogram(
    "voxfleet_queue_wait_seconds",
    "Until a task was taken",
    [*_STAGE_LABELS, "priority"],
    buckets=LATENCY_BUCKETS,
)
_RUN_TIME = Histogram(
    "voxfleet_task_seconds", "From then to its last reply", _STAGE_LABELS, buckets=LATENCY_BUCKETS
)
_RETRIES = Counter("voxfleet_retries", "Work that was done again", [*_STAGE_LABELS, "cause"])


@dataclass(frozen=True)
class QueueDepth:
    stage: ModelStage
    priority: Priority
    waiting: int
    running: int


class Dispatcher:
    def __init__(self, bus: Bus, registry: WorkerRegistry, worker_wait_s: float) -> None:
        self._bus = bus
        self._registry = registry
        self._worker_wait_s = worker_wait_s
        self._reply_stream = keys.replies(uuid.uuid4().hex)
        self._inboxes: dict[str, asyncio.Queue[Reply]] = {}

    async def run(
        self, stage: ModelStage, task: Task, result_type: TypeAdapter[T], priority: Priority
    ) -> T:
        """Have a worker do `task`. Cancelling the call cancels the task."""
        async with contextlib.aclosing(self.stream(stage, task, result_type, priority)) as results:
            return await anext(results)

    async def stream(
        self, stage: ModelStage, task: Task, delta_type: TypeAdapter[T], priority: Priority
    ) -> AsyncGenerator[T]:
        """Yield each delta of the reply once, in order. Closing the generator cancels the task."""
        timer = TaskTimer(stage, priority)
        with (
            traces.span(f"{stage} task", SpanKind.CLIENT, {"voxfleet.priority": priority}) as span,
            self._registry.demand.using(stage.model),
        ):
            request_id = RequestContext.current().id
            origin = TraceContext(request_id=request_id, trace=traces.to_headers(span))
            received = self._submit_and_receive(stage, task, priority, origin)
            async with contextlib.aclosing(_from_one_attempt(received, stage)) as replies:
                async for reply in replies:
                    timer.record(reply)
                    yield delta_type.validate_json(reply.unpack())

    async def _submit_and_receive(
        self, stage: ModelStage, task: Task, priority: Priority, origin: TraceContext
    ) -> AsyncGenerator[Reply]:
        key = keys.task(uuid.uuid4().hex)
        inbox = self._inboxes[key] = asyncio.Queue()
        submit = functools.partial(
            self._bus.script,
            "submit",
            [key, stage.queue(priority), self._reply_stream, *map(keys.tensor, task.input_tensors)],
            [task.model_dump_json(), origin.model_dump_json(), RequestContext.current().caller],
        )
        try:
            worker_seen_at = time.monotonic()
            for resubmissions in itertools.count():
                self._registry.check_loaders(stage)
                if self._registry.ready(stage) or self._registry.will_load(stage):
                    worker_seen_at = time.monotonic()
                elif time.monotonic() - worker_seen_at > self._worker_wait_s:
                    raise UnavailableError(
                        f"No {stage} worker came back within {self._worker_wait_s:g} s."
                    )
                if await self._bus.retry(submit) and resubmissions:
                    count_retries(stage, "resubmitted")
                resubmit_at = asyncio.get_running_loop().time() + _RESUBMIT_S
                while reply := await _next_before(resubmit_at, inbox):
                    yield reply
        finally:
            del self._inboxes[key]
            # Needed after a reply too: a resubmission that raced with it has queued the task again.
            self._bus.cleanup_later(lambda: self._bus.script("withdraw", [key]))

    async def read_replies(self) -> NoReturn:
        """Route every reply on this gateway's stream to the task that awaits it."""
        while True:
            await self._bus.retry(self._read_batch, math.inf)

    async def _read_batch(self) -> None:
        # Read from the start and delete what was delivered, so a Redis restart loses no cursor.
        found: Any = await self._bus.control.xread(
            {self._reply_stream: 0}, count=256, block=_BLOCK_MS
        )
        for _, entries in found:
            for _, fields in entries:
                if inbox := self._inboxes.get(fields[b"task"].decode()):
                    inbox.put_nowait(Reply.read(fields))
            await self._bus.control.xdel(self._reply_stream, *(entry for entry, _ in entries))

    async def depths(self, stages: Sequence[ModelStage]) -> list[QueueDepth]:
        queues = [(stage, priority) for stage in stages for priority in Priority]
        names = [self._registry.pin(stage).queue(priority) for stage, priority in queues]
        counts = await self._bus.retry(lambda: self._bus.script("depth", names), timeout_s=0)
        return [QueueDepth(*queue, *count) for queue, count in zip(queues, counts, strict=True)]

    async def aclose(self) -> None:
        self._bus.cleanup_later(lambda: self._bus.control.delete(self._reply_stream))


async def _from_one_attempt(
    replies: AsyncGenerator[Reply], stage: ModelStage
) -> AsyncGenerator[Reply]:
    first, expected = None, 0
    async with contextlib.aclosing(replies):
        async for reply in replies:
            first = first or reply
            if reply.attempt != first.attempt or reply.index > expected:
                count_retries(stage, "stream")
                raise StreamBrokenError(f"The {stage} was lost in the middle of a reply.")
            if reply.index == expected:  # Otherwise a duplicate, resent after a lost connection.
                expected += 1
                yield reply
                if reply.is_last:
                    return


async def _next_before(deadline: float, inbox: asyncio.Queue[Reply]) -> Reply | None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout_at(deadline):
            return await inbox.get()
    return None if inbox.empty() else inbox.get_nowait()


def count_retries(stage: ModelStage, cause: str, count: int = 1) -> None:
    _RETRIES.labels(stage.model, stage.role, cause).inc(count)


class TaskTimer:
    """Times a task's queue wait and run on the gateway, which outlives the workers.

    The request context is updated on every reply, because a stream's headers go out early.
    """

    def __init__(self, stage: ModelStage, priority: Priority) -> None:
        self._stage = stage
        self._priority = priority
        self._timings = RequestContext.current().seconds
        self._started = self._last = time.monotonic()

    def record(self, reply: Reply) -> None:
        model, role, now = self._stage.model, self._stage.role, time.monotonic()
        if reply.index == 0:
            waited_s = min(reply.waited_s, now - self._started)
            self._started = self._last = self._started + waited_s
            self._timings[f"{role}-queue"] += waited_s
            _QUEUE_WAIT.labels(model, role, self._priority).observe(waited_s)
            count_retries(self._stage, "takeover", reply.takeovers)
        self._timings[role] += now - self._last
        self._last = now
        if reply.is_last:
            _RUN_TIME.labels(model, role).observe(now - self._started)
