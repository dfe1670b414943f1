"""The worker's end of the queues.

The lease rules, and what would break without each:

- A claim lapses unless it is renewed, or a dead worker's tasks would wait forever.
- Every claim has an attempt id that never repeats, and only the latest may reply. Otherwise a
  worker that was merely paused would answer a second time.
- A task whose holders keep dying is run alone, and only deaths from then on can fail it. Otherwise
  one poison input would fail its batch-mates, or take down workers without end.
"""

import asyncio
import itertools
import json
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from voxfleet_shared.bus import keys, replies
from voxfleet_shared.bus.connection import Bus
from voxfleet_shared.bus.keys import ModelStage
from voxfleet_shared.errors import TaskFailedError
from voxfleet_shared.messages import BusMessage, Priority, Role, TraceContext

ISOLATE_AFTER_LAPSES = 2
MAX_TRIES_ALONE = 2
STARVATION_S, STARVATION_BATCHES = 5.0, 8
"""Each lower priority gets one turn at the front after this long, or after so many batches."""
_DEFERRABLE = (Priority.REQUEST, Priority.BACKGROUND)


@dataclass(eq=False)
class Claim:
    key: str
    attempt: str
    payload: bytes
    lapses: int
    origin: TraceContext = field(default_factory=TraceContext)
    deltas_sent: int = 0
    dropped: asyncio.Event = field(default_factory=asyncio.Event)
    """Set once the task is cancelled, or taken over by another worker."""

    @property
    def is_active(self) -> bool:
        return not self.dropped.is_set()

    @property
    def must_run_alone(self) -> bool:
        return self.lapses >= ISOLATE_AFTER_LAPSES


class Consumer:
    def __init__(self, bus: Bus, stage: ModelStage, lease_s: float, worker: str = "") -> None:
        self.held: set[Claim] = set()
        self.calls_are_open = False
        """Whether any gateway had a live call at the last lease renewal."""
        self.isolates_jobs = False
        """If set, a job's task runs unbatched during calls, so it delays a live task less."""
        self._bus = bus
        self.stage = stage
        self._lease_ms = round(lease_s * 1000)
        self._name = f"{worker}:{uuid.uuid4().hex}"
        self._attempts = itertools.count()
        self._cursors: dict[str, Any] = {}
        self._upstream_queues: dict[str, str] = {}
        self._batches = 0
        self._promoted_at = dict.fromkeys(list(Priority)[1:], (time.monotonic(), 0))

    def defer_partial_batches(self, upstream: Role) -> None:
        """Let batches fill while `upstream` has a backlog. It uses the shared cores meanwhile."""
        upstream_stage = replace(self.stage, role=upstream)
        self._upstream_queues = {
            self.stage.queue(each): upstream_stage.queue(each) for each in _DEFERRABLE
        }

    async def claim(
        self, limit: int, priorities: Sequence[Priority] = tuple(Priority)
    ) -> list[Claim]:
        """Take up to `limit` tasks, most urgent first, without waiting.

        Tasks with lapsed leases are also taken from lower priorities, whose own lane may stay busy
        for long.
        """
        order = self._priority_order(priorities)
        if not (self.isolates_jobs and self.calls_are_open and limit > 1):
            return await self._claim(limit, order)
        urgent = list(itertools.takewhile(lambda it: it is not Priority.BACKGROUND, order))
        claims = await self._claim(limit, urgent) if urgent else []
        return claims or await self._claim(1, order)

    async def _claim(self, limit: int, priorities: Sequence[Priority]) -> list[Claim]:
        queues = [self.stage.queue(priority) for priority in priorities]
        lower = list(Priority)[max(map(list(Priority).index, priorities)) + 1 :]
        watched = [*queues, *map(self.stage.queue, lower)]
        attempt = f"{self._name}:{next(self._attempts)}"
        args = [self._name, attempt, limit, self._lease_ms, ISOLATE_AFTER_LAPSES, len(queues)]
        args.append(json.dumps(self._upstream_queues))
        held = [claim.key for claim in self.held]
        found, cursors = await self._bus.retry(
            lambda: self._bus.script("claim", watched, args + held)
        )
        self._cursors.update(zip(queues, cursors, strict=True))
        claims = [
            Claim(key.decode(), attempt, payload, lapses, TraceContext.model_validate_json(origin))
            for key, payload, origin, lapses in found
        ]
        self.held.update(claims)
        self._batches += bool(claims)
        if claims and claims[0].lapses >= ISOLATE_AFTER_LAPSES + MAX_TRIES_ALONE:
            message = f"This input crashed, hung or exhausted the {self.stage} on every try."
            await self.finish(claims[0], TaskFailedError(message))
            return await self._claim(limit, priorities)
        return claims

    async def wait_for_tasks(self, priorities: Sequence[Priority]) -> None:
        """Return when a task arrives after the last claim, or when a lease may have lapsed."""
        cursors: Any = {queue: self._cursors[queue] for queue in map(self.stage.queue, priorities)}
        block_ms = min(self._lease_ms // 4, 1000)
        await self._bus.retry(lambda: self._bus.control.xread(cursors, count=1, block=block_ms))

    async def renew(self) -> None:
        await self._bus.best_effort(self._renew)

    async def _renew(self) -> None:
        if claims := list(self.held):
            args = [self._name, *(claim.attempt for claim in claims)]
            kept = await self._bus.script("renew", [claim.key for claim in claims], args)
            for claim, still_held in zip(claims, kept, strict=True):
                if not still_held:
                    claim.dropped.set()
        self.calls_are_open = bool(await self._bus.control.exists(keys.CALLS))

    async def send_delta(self, claim: Claim, delta: BusMessage) -> None:
        """Send one delta of a streamed reply."""
        args = [claim.attempt, claim.deltas_sent, *replies.pack_delta(delta)]
        claim.deltas_sent += 1
        if not await self._bus.retry(lambda: self._bus.script("send_delta", [claim.key], args)):
            claim.dropped.set()

    async def finish(self, claim: Claim, result: replies.TaskResult) -> None:
        args = [claim.attempt, claim.deltas_sent, *replies.pack(result)]
        await self._bus.retry(lambda: self._bus.script("finish", [claim.key], args))
        self.held.discard(claim)

    def abandon(self, claim: Claim) -> None:
        """Let the lease lapse, as if this worker had died."""
        claim.dropped.set()
        self.held.discard(claim)

    def _priority_order(self, priorities: Sequence[Priority]) -> list[Priority]:
        now = time.monotonic()
        for priority, (then, batches) in self._promoted_at.items():
            is_due = now - then >= STARVATION_S or self._batches - batches >= STARVATION_BATCHES
            if priority in priorities and is_due:
                self._promoted_at[priority] = now, self._batches
                return sorted(priorities, key=lambda each: each is not priority)
        return list(priorities)
