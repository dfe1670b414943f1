"""The gateway's end of the queues.

The gateway owns a task until its reply arrives. It keeps the input, and whenever the reply stays
away for a while it submits the task again, which does nothing unless Redis has lost it.
"""

import asyncio
import functools
import math
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

from pydantic import TypeAdapter

from voxfleet_shared.bus import keys, replies
from voxfleet_shared.bus.connection import Bus
from voxfleet_shared.bus.keys import Stage
from voxfleet_shared.bus.roster import Roster
from voxfleet_shared.errors import UnavailableError
from voxfleet_shared.messages import Priority, Task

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
    def __init__(self, bus: Bus, roster: Roster, worker_wait_s: float) -> None:
        self._bus = bus
        self._roster = roster
        self._worker_wait_s = worker_wait_s
        self._replies = keys.replies(uuid.uuid4().hex)
        self._awaited: dict[str, asyncio.Future[tuple[str, bytes]]] = {}

    async def run(self, stage: Stage, task: Task, result: TypeAdapter[T], priority: Priority) -> T:
        """Have a worker do `task`. Cancelling the call cancels the task."""
        key = keys.task(uuid.uuid4().hex)
        reply = self._awaited[key] = asyncio.get_running_loop().create_future()
        submit = functools.partial(
            self._bus.script,
            "submit",
            [key, stage.queue(priority), self._replies, *map(keys.tensor, task.reads)],
            [task.model_dump_json()],
        )
        try:
            attended_at = time.monotonic()
            while not reply.done():
                if self._roster.ready(stage):
                    attended_at = time.monotonic()
                elif time.monotonic() - attended_at > self._worker_wait_s:
                    raise UnavailableError(
                        f"No {stage} worker came back within {self._worker_wait_s:g} s."
                    )
                await self._bus.persist(submit)
                await asyncio.wait([reply], timeout=_CHECK_S)
            return result.validate_json(replies.unpack(*reply.result()))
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
                reply = self._awaited.get(fields[b"task"].decode())
                if reply and not reply.done():
                    reply.set_result((fields[b"outcome"].decode(), fields[b"body"]))
            await self._bus.control.xdel(self._replies, *(entry for entry, _ in entries))

    async def depths(self, stages: Sequence[Stage]) -> list[QueueDepth]:
        queues = [(stage, priority) for stage in stages for priority in Priority]
        names = [stage.queue(priority) for stage, priority in queues]
        counts = await self._bus.persist(lambda: self._bus.script("depth", names), patience_s=0)
        return [QueueDepth(*queue, *count) for queue, count in zip(queues, counts, strict=True)]

    async def aclose(self) -> None:
        self._bus.tidy(lambda: self._bus.control.delete(self._replies))
