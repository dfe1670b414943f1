"""Clients that send one request after another, and check each answer."""

import asyncio
import contextlib
import random
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from tests.chaos.balancer import Balancer, Gateway
from tests.chaos.compare import Result, compare
from tests.chaos.requests import Request

_CLIENTS = 5
_TIMEOUT_S = 180
_STALL_S = 5


class Behaviour(StrEnum):
    """What a client does after the first chunk of its answer."""

    READS = "reads"
    LEAVES = "leaves"
    STALLS = "stalls"


_MIX = {
    ("transcription", Behaviour.READS): 30,
    ("streamed transcription", Behaviour.READS): 7,
    ("streamed transcription", Behaviour.LEAVES): 2,
    ("chat", Behaviour.READS): 8,
    ("streamed chat", Behaviour.READS): 14,
    ("streamed chat", Behaviour.LEAVES): 3,
    ("streamed chat", Behaviour.STALLS): 1,
    ("speech", Behaviour.READS): 16,
    ("speech", Behaviour.LEAVES): 3,
    ("long speech", Behaviour.STALLS): 2,
    ("embedding", Behaviour.READS): 3,
    ("transcription job", Behaviour.READS): 3,
    ("speech job", Behaviour.READS): 3,
    ("call", Behaviour.READS): 4,
    ("call", Behaviour.LEAVES): 1,
    ("spoken call", Behaviour.READS): 4,
    ("spoken call", Behaviour.LEAVES): 1,
    ("ultravox chat", Behaviour.READS): 4,
    ("ultravox chat", Behaviour.LEAVES): 1,
    ("funaudiochat chat", Behaviour.READS): 4,
    ("moss transcription", Behaviour.READS): 4,
    ("dots embedding", Behaviour.READS): 3,
    ("cloned speech", Behaviour.READS): 4,
    ("cloned speech", Behaviour.LEAVES): 1,
}


@dataclass
class Attempt:
    request: Request
    behaviour: Behaviour
    began_at: str = field(default_factory=lambda: time.strftime("%T"))
    has_begun: asyncio.Event = field(default_factory=asyncio.Event)
    """The first chunk has come, or never will."""
    stall_from: asyncio.Event | None = None
    """A stall is timed from this, if it is given."""
    result: Result | None = None
    detail: str = ""

    def __str__(self) -> str:
        return self.request.kind + (
            "" if self.behaviour is Behaviour.READS else f" that {self.behaviour}"
        )

    async def run(self, gateway: Gateway) -> None:
        try:
            async with asyncio.timeout(_TIMEOUT_S):
                got = await self._receive(gateway)
        except Exception as error:
            self.result, self.detail = Result.LOST, repr(error)
        else:
            due = self.request.answer
            is_partial = self.behaviour is Behaviour.LEAVES and got
            self.result, self.detail = compare(due[: len(got)] if is_partial else due, got)
        self.has_begun.set()
        if self.result is not Result.RIGHT:
            where = f"sent to {gateway.replica.name} at {self.began_at}"
            print(f"{time.strftime('%T')} {self.result.upper()}: {self}, {where}: {self.detail}")

    async def _receive(self, gateway: Gateway) -> bytes:
        async with contextlib.aclosing(self.request.exchange(gateway)) as chunks:
            first = await anext(chunks)
            self.has_begun.set()
            if self.behaviour is Behaviour.LEAVES:
                return first
            if self.behaviour is Behaviour.STALLS:
                await (self.stall_from or self.has_begun).wait()
                await asyncio.sleep(_STALL_S)
            return b"".join([first, *[chunk async for chunk in chunks]])


class Clients:
    def __init__(self, balancer: Balancer, requests: Sequence[Request], seed: int) -> None:
        self.attempts: list[Attempt] = []
        self._balancer = balancer
        self._requests = requests
        self._random = random.Random(seed)
        self._queue: list[tuple[str, Behaviour]] = []
        self._tasks = asyncio.TaskGroup()
        self._is_sending = True
        self._pause = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def sending(self) -> AsyncIterator[None]:
        """After the block, the requests that are open get their answers."""
        async with self._tasks:
            for _ in range(_CLIENTS):
                self._tasks.create_task(self._keep_sending())
            yield
            self._is_sending = False

    def paused(self) -> contextlib.AbstractAsyncContextManager[None]:
        """Meanwhile the regular clients send nothing new."""
        return self._pause

    def send(self, kind: str, gateway: Gateway, stalls_for: asyncio.Event | None = None) -> Attempt:
        """One more, besides those of the regular clients."""
        attempt = self._attempt(kind, Behaviour.STALLS if stalls_for else Behaviour.READS)
        attempt.stall_from = stalls_for
        self._tasks.create_task(attempt.run(gateway))
        return attempt

    async def _keep_sending(self) -> None:
        while self._is_sending:
            async with self._pause:
                pass
            await self._attempt(*self._draw()).run(self._balancer.next())

    def _draw(self) -> tuple[str, Behaviour]:
        if not self._queue:
            kinds = {request.kind for request in self._requests}
            mix = {card: count for card, count in _MIX.items() if card[0] in kinds}
            self._queue = self._random.sample(list(mix), sum(mix.values()), counts=mix.values())
        return self._queue.pop()

    def _attempt(self, kind: str, behaviour: Behaviour) -> Attempt:
        request = self._random.choice([each for each in self._requests if each.kind == kind])
        self.attempts.append(Attempt(request, behaviour))
        return self.attempts[-1]
