"""Clients that send one request after another, and judge each answer."""

import asyncio
import contextlib
import random
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from tests.chaos.balancer import Balancer, Gateway
from tests.chaos.comparison import Result, compare
from tests.chaos.requests import Request

_CLIENTS = 5
_PATIENCE_S = 180
_STALL_S = 5


class Manner(StrEnum):
    """What a client does after the first piece of its answer."""

    READS = "reads"
    LEAVES = "leaves"
    STALLS = "stalls"


_MIX = {
    ("transcription", Manner.READS): 30,
    ("streamed transcription", Manner.READS): 7,
    ("streamed transcription", Manner.LEAVES): 2,
    ("chat", Manner.READS): 8,
    ("streamed chat", Manner.READS): 14,
    ("streamed chat", Manner.LEAVES): 3,
    ("streamed chat", Manner.STALLS): 1,
    ("speech", Manner.READS): 16,
    ("speech", Manner.LEAVES): 3,
    ("long speech", Manner.STALLS): 2,
    ("embedding", Manner.READS): 3,
    ("transcription job", Manner.READS): 3,
    ("speech job", Manner.READS): 3,
    ("call", Manner.READS): 4,
    ("call", Manner.LEAVES): 1,
    ("spoken call", Manner.READS): 4,
    ("spoken call", Manner.LEAVES): 1,
    ("ultravox chat", Manner.READS): 4,
    ("ultravox chat", Manner.LEAVES): 1,
    ("funaudiochat chat", Manner.READS): 4,
    ("moss transcription", Manner.READS): 4,
    ("dots embedding", Manner.READS): 3,
    ("cloned speech", Manner.READS): 4,
    ("cloned speech", Manner.LEAVES): 1,
}


@dataclass
class Visit:
    request: Request
    manner: Manner
    began_at: str = field(default_factory=lambda: time.strftime("%T"))
    has_begun: asyncio.Event = field(default_factory=asyncio.Event)
    """The first piece has come, or never will."""
    cue: asyncio.Event | None = None
    """A stall is timed from this, if it is given."""
    result: Result | None = None
    remark: str = ""

    def __str__(self) -> str:
        return self.request.kind + ("" if self.manner is Manner.READS else f" that {self.manner}")

    async def pay(self, gateway: Gateway) -> None:
        try:
            async with asyncio.timeout(_PATIENCE_S):
                got = await self._receive(gateway)
        except Exception as error:
            self.result, self.remark = Result.LOST, repr(error)
        else:
            due = self.request.answer
            is_partial = self.manner is Manner.LEAVES and got
            self.result, self.remark = compare(due[: len(got)] if is_partial else due, got)
        self.has_begun.set()
        if self.result is not Result.RIGHT:
            where = f"sent to {gateway.member.name} at {self.began_at}"
            print(f"{time.strftime('%T')} {self.result.upper()}: {self}, {where}: {self.remark}")

    async def _receive(self, gateway: Gateway) -> bytes:
        async with contextlib.aclosing(self.request.exchange(gateway)) as pieces:
            first = await anext(pieces)
            self.has_begun.set()
            if self.manner is Manner.LEAVES:
                return first
            if self.manner is Manner.STALLS:
                await (self.cue or self.has_begun).wait()
                await asyncio.sleep(_STALL_S)
            return b"".join([first, *[piece async for piece in pieces]])


class Clients:
    def __init__(self, balancer: Balancer, requests: Sequence[Request], seed: int) -> None:
        self.visits: list[Visit] = []
        self._balancer = balancer
        self._requests = requests
        self._random = random.Random(seed)
        self._deck: list[tuple[str, Manner]] = []
        self._tasks = asyncio.TaskGroup()
        self._is_sending = True

    @contextlib.asynccontextmanager
    async def sending(self) -> AsyncIterator[None]:
        """After the block, the requests that are open get their answers."""
        async with self._tasks:
            for _ in range(_CLIENTS):
                self._tasks.create_task(self._keep_sending())
            yield
            self._is_sending = False

    def send(self, kind: str, gateway: Gateway, stalls_for: asyncio.Event | None = None) -> Visit:
        """One more, besides those of the regular clients."""
        visit = self._visit(kind, Manner.STALLS if stalls_for else Manner.READS)
        visit.cue = stalls_for
        self._tasks.create_task(visit.pay(gateway))
        return visit

    async def _keep_sending(self) -> None:
        while self._is_sending:
            await self._visit(*self._draw()).pay(self._balancer.next())

    def _draw(self) -> tuple[str, Manner]:
        if not self._deck:
            kinds = {request.kind for request in self._requests}
            mix = {card: count for card, count in _MIX.items() if card[0] in kinds}
            self._deck = self._random.sample(list(mix), sum(mix.values()), counts=mix.values())
        return self._deck.pop()

    def _visit(self, kind: str, manner: Manner) -> Visit:
        request = self._random.choice([each for each in self._requests if each.kind == kind])
        self.visits.append(Visit(request, manner))
        return self.visits[-1]
