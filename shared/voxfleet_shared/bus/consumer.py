"""The worker's end of the queues.

The lease rules, and what would break without each:

- A claim lapses unless it is renewed, or a dead worker's tasks would wait forever.
- Every claim has an attempt id that never repeats, and only the latest may reply. Otherwise a
  worker that was merely paused would answer a second time.
- A task whose holders keep dying is run alone, and only deaths from then on can fail it. Otherwise
  one poisonous input would fail its batch-mates, or take down workers without end.
"""

import asyncio
import itertools
import json
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from voxfleet_shared.bus import replies
from voxfleet_shared.bus.calls import is_any_call_open
from voxfleet_shared.bus.connection import Bus
from voxfleet_shared.bus.keys import Stage
from voxfleet_shared.errors import TaskFailedError
from voxfleet_shared.messages import Message, Priority, Role, TraceContext

ISOLATE_AFTER_LAPSES = 2
TRIES_ALONE = 2
STARVATION_S, STARVATION_BATCHES = 5.0, 8
"""Each lower priority gets one turn at the front after this long, or after so many batches."""
_PATIENT = (Priority.REQUEST, Priority.BACKGROUND)


@dataclass(eq=False)
class Claim:
    key: str
    attempt: str
    payload: bytes
    lapses: int
    origin: TraceContext = field(default_factory=TraceContext)
    pieces: int = 0
    """How many were released."""
    dropped: asyncio.Event = field(default_factory=asyncio.Event)
    """Set once the task was cancelled, or handed to another worker."""

    @property
    def wanted(self) -> bool:
        return not self.dropped.is_set()

    @property
    def suspect(self) -> bool:
        return self.lapses >= ISOLATE_AFTER_LAPSES


class Consumer:
    def __init__(self, bus: Bus, stage: Stage, lease_s: float, worker: str = "") -> None:
        self.held: set[Claim] = set()
        self.calls_are_open = False
        """As of the last renewal."""
        self.keeps_jobs_apart = False
        """While calls are open, a job's task then runs alone, so a live one waits for only one."""
        self._bus = bus
        self.stage = stage
        self._lease_ms = round(lease_s * 1000)
        self._name = f"{worker}:{uuid.uuid4().hex}"
        self._attempts = itertools.count()
        self._cursors: dict[str, Any] = {}
        self._feeders: dict[str, str] = {}
        self._batches = 0
        self._promoted_at = dict.fromkeys(list(Priority)[1:], (time.monotonic(), 0))

    def let_batches_grow(self, feeder: Role) -> None:
        """For a stage that shares its cores with the one before, which uses them meanwhile."""
        before = Stage(self.stage.model, feeder)
        self._feeders = {self.stage.queue(each): before.queue(each) for each in _PATIENT}

    async def claim(self, room: int, among: Sequence[Priority] = tuple(Priority)) -> list[Claim]:
        """Take up to `room` tasks, most urgent first, without waiting.

        A lapsed one is also taken from any lower priority, whose own lane may be slow to come free.
        """
        order = self._precedence(among)
        if not (self.keeps_jobs_apart and self.calls_are_open and room > 1):
            return await self._claim(room, order)
        urgent = list(itertools.takewhile(lambda it: it is not Priority.BACKGROUND, order))
        claims = await self._claim(room, urgent) if urgent else []
        return claims or await self._claim(1, order)

    async def _claim(self, room: int, among: Sequence[Priority]) -> list[Claim]:
        queues = [self.stage.queue(priority) for priority in among]
        lower = list(Priority)[max(map(list(Priority).index, among)) + 1 :]
        watched = [*queues, *map(self.stage.queue, lower)]
        attempt = f"{self._name}:{next(self._attempts)}"
        args = [self._name, attempt, room, self._lease_ms, ISOLATE_AFTER_LAPSES, len(queues)]
        args.append(json.dumps(self._feeders))
        held = [claim.key for claim in self.held]
        found, cursors = await self._bus.persist(
            lambda: self._bus.script("claim", watched, args + held)
        )
        self._cursors.update(zip(queues, cursors, strict=True))
        claims = [
            Claim(key.decode(), attempt, payload, lapses, TraceContext.model_validate_json(origin))
            for key, payload, origin, lapses in found
        ]
        self.held.update(claims)
        self._batches += bool(claims)
        if claims and claims[0].lapses >= ISOLATE_AFTER_LAPSES + TRIES_ALONE:
            message = f"This input crashed, hung or exhausted the {self.stage} on every try."
            await self.finish(claims[0], TaskFailedError(message))
            return await self._claim(room, among)
        return claims

    async def wait_for_news(self, among: Sequence[Priority]) -> None:
        """Return when a task arrives after the last claim, or when a lease may have lapsed."""
        cursors: Any = {queue: self._cursors[queue] for queue in map(self.stage.queue, among)}
        await self._bus.persist(
            lambda: self._bus.control.xread(cursors, count=1, block=self._poll_ms)
        )

    async def renew(self) -> None:
        await self._bus.if_reachable(self._renew)

    async def _renew(self) -> None:
        if claims := list(self.held):
            args = [self._name, *(claim.attempt for claim in claims)]
            kept = await self._bus.script("renew", [claim.key for claim in claims], args)
            for claim, still_held in zip(claims, kept, strict=True):
                if not still_held:
                    claim.dropped.set()
        self.calls_are_open = await is_any_call_open(self._bus)

    async def release(self, claim: Claim, piece: Message) -> None:
        """Send part of the reply ahead of the rest."""
        args = [claim.attempt, claim.pieces, *replies.pack_delta(piece)]
        claim.pieces += 1
        if not await self._bus.persist(lambda: self._bus.script("release", [claim.key], args)):
            claim.dropped.set()

    async def finish(self, claim: Claim, outcome: replies.Outcome) -> None:
        args = [claim.attempt, claim.pieces, *replies.pack(outcome)]
        await self._bus.persist(lambda: self._bus.script("finish", [claim.key], args))
        self.held.discard(claim)

    def abandon(self, claim: Claim) -> None:
        """Its lease lapses, as if this worker had died."""
        claim.dropped.set()
        self.held.discard(claim)

    @property
    def _poll_ms(self) -> int:
        return min(self._lease_ms // 4, 1000)

    def _precedence(self, among: Sequence[Priority]) -> list[Priority]:
        now = time.monotonic()
        for priority, (then, batches) in self._promoted_at.items():
            is_due = now - then >= STARVATION_S or self._batches - batches >= STARVATION_BATCHES
            if priority in among and is_due:
                self._promoted_at[priority] = now, self._batches
                return sorted(among, key=lambda each: each is not priority)
        return list(among)
