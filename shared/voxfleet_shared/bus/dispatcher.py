"""The gateway's end of the queues.

The gateway owns a task until its last reply arrives. It keeps the input, and every so often submits
the task again, which does nothing unless Redis has lost it.

A reply in pieces comes from one attempt. If another takes over, it starts from the input and knows
nothing of the pieces, so the stream breaks, and its owner sends a new task that carries them.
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
from pydantic import TypeAdapter

from voxfleet_shared.bus import keys
from voxfleet_shared.bus.connection import Bus
from voxfleet_shared.bus.keys import Stage
from voxfleet_shared.bus.registry import WorkerRegistry
from voxfleet_shared.bus.replies import Reply
from voxfleet_shared.bus.timing import Stopwatch, count_retries
from voxfleet_shared.errors import StreamBrokenError, UnavailableError
from voxfleet_shared.messages import Priority, Task, TraceContext
from voxfleet_shared.telemetry import traces
from voxfleet_shared.telemetry.context import RequestContext

T = TypeVar("T")

_CHECK_S = 1.0
_BLOCK_MS = 2000


@dataclass(frozen=True)
class QueueDepth:
    stage: Stage
    priority: Priority
    waiting: int
    running: int


class Dispatcher:
    def __init__(self, bus: Bus, registry: WorkerRegistry, worker_wait_s: float) -> None:
        self._bus = bus
        self._registry = registry
        self._worker_wait_s = worker_wait_s
        self._replies = keys.replies(uuid.uuid4().hex)
        self._awaited: dict[str, asyncio.Queue[Reply]] = {}

    async def run(self, stage: Stage, task: Task, result: TypeAdapter[T], priority: Priority) -> T:
        """Have a worker do `task`. Cancelling the call cancels the task."""
        async with contextlib.aclosing(self.stream(stage, task, result, priority)) as results:
            return await anext(results)

    async def stream(
        self, stage: Stage, task: Task, piece: TypeAdapter[T], priority: Priority
    ) -> AsyncGenerator[T]:
        """Yield each piece of the reply once, in order. Closing the generator cancels the task."""
        stopwatch = Stopwatch(stage, priority)
        with traces.span(f"{stage} task", SpanKind.CLIENT, {"voxfleet.priority": priority}) as span:
            origin = TraceContext(
                request_id=RequestContext.current().id, trace=traces.to_headers(span)
            )
            replies = _unbroken(self._replies_to(stage, task, priority, origin), stage)
            async with contextlib.aclosing(replies):
                async for reply in replies:
                    stopwatch.lap(reply)
                    yield piece.validate_json(reply.unpack())

    async def _replies_to(
        self, stage: Stage, task: Task, priority: Priority, origin: TraceContext
    ) -> AsyncGenerator[Reply]:
        key = keys.task(uuid.uuid4().hex)
        inbox = self._awaited[key] = asyncio.Queue()
        submit = functools.partial(
            self._bus.script,
            "submit",
            [key, stage.queue(priority), self._replies, *map(keys.tensor, task.reads)],
            [task.model_dump_json(), origin.model_dump_json(), RequestContext.current().caller],
        )
        try:
            attended_at = time.monotonic()
            for checks in itertools.count():
                if self._registry.ready(stage):
                    attended_at = time.monotonic()
                elif time.monotonic() - attended_at > self._worker_wait_s:
                    raise UnavailableError(
                        f"No {stage} worker came back within {self._worker_wait_s:g} s."
                    )
                if await self._bus.persist(submit) and checks:
                    count_retries(stage, "resubmitted")
                check_at = asyncio.get_running_loop().time() + _CHECK_S
                while reply := await _next_before(check_at, inbox):
                    yield reply
        finally:
            del self._awaited[key]
            # Also after a reply: a check that crossed it on the way has queued the task again.
            self._bus.tidy(lambda: self._bus.script("withdraw", [key]))

    async def read_replies(self) -> NoReturn:
        """The one reader that carries every reply to this gateway."""
        while True:
            await self._bus.persist(self._read_some, math.inf)

    async def _read_some(self) -> None:
        # Always from the start, deleting what was delivered: no cursor to lose if Redis restarts.
        found: Any = await self._bus.control.xread({self._replies: 0}, count=256, block=_BLOCK_MS)
        for _, entries in found:
            for _, fields in entries:
                if inbox := self._awaited.get(fields[b"task"].decode()):
                    inbox.put_nowait(Reply.read(fields))
            await self._bus.control.xdel(self._replies, *(entry for entry, _ in entries))

    async def depths(self, stages: Sequence[Stage]) -> list[QueueDepth]:
        queues = [(stage, priority) for stage in stages for priority in Priority]
        names = [stage.queue(priority) for stage, priority in queues]
        counts = await self._bus.persist(lambda: self._bus.script("depth", names), patience_s=0)
        return [QueueDepth(*queue, *count) for queue, count in zip(queues, counts, strict=True)]

    async def aclose(self) -> None:
        self._bus.tidy(lambda: self._bus.control.delete(self._replies))


async def _unbroken(replies: AsyncGenerator[Reply], stage: Stage) -> AsyncGenerator[Reply]:
    first, expected = None, 0
    async with contextlib.aclosing(replies):
        async for reply in replies:
            first = first or reply
            if reply.attempt != first.attempt or reply.index > expected:
                count_retries(stage, "stream")
                raise StreamBrokenError(f"The {stage} was lost in the middle of a reply.")
            if reply.index == expected:  # Otherwise a repeat, after a lost connection.
                expected += 1
                yield reply
                if reply.is_last:
                    return


async def _next_before(deadline: float, inbox: asyncio.Queue[Reply]) -> Reply | None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout_at(deadline):
            return await inbox.get()
    return None if inbox.empty() else inbox.get_nowait()
