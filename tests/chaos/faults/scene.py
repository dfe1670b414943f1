"""What a fault has to work with, and how it takes aim."""

import asyncio
import contextlib
import random
import time
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass

from tests.chaos.balancer import Gateway
from tests.chaos.clients import Clients
from tests.chaos.fleet import Fleet
from tests.chaos.member import GATEWAY, Member
from tests.chaos.models import STAGES
from tests.chaos.store import Holding
from tests.chaos.waiting import until
from voxfleet_shared.bus.keys import Stage
from voxfleet_shared.messages import Priority

_IN_TRANSIT_S = 0.1


@dataclass(frozen=True)
class Victim:
    member: Member
    id: str
    stage: Stage
    tasks: set[Holding]
    stopped_at: float

    def __str__(self) -> str:
        return f"{self.member.name} with {len(self.tasks)} in hand, at work on {self.stage.model}"


@dataclass(frozen=True)
class Scene:
    fleet: Fleet
    clients: Clients
    stage: Stage
    """Whose work a fault in a worker is to hit."""
    random: random.Random
    takeovers_s: list[float]
    """One for each task that a killed worker held."""

    @contextlib.asynccontextmanager
    async def worker_at_work(self) -> AsyncIterator[Victim]:
        """Any, once there is another to take over."""
        await self.fleet.until_whole(self.stage.role)
        async with self.at_work(await self.fleet.workers(self.stage.role)) as victim:
            yield victim

    @contextlib.asynccontextmanager
    async def at_work(self, workers: Mapping[str, Member]) -> AsyncIterator[Victim]:
        """One is frozen during the block, so that it cannot finish before the fault strikes."""
        bait = None
        while True:
            if not bait or bait.result:  # A tiny model would seldom be found at work.
                bait = self.clients.send(STAGES[self.stage], self.fleet.balancer.next())
            for worker, member in self.random.sample(list(workers.items()), len(workers)):
                if await self._holds_work(worker):
                    with member.frozen():
                        stopped_at = time.monotonic()
                        await asyncio.sleep(_IN_TRANSIT_S)
                        if await self._holds_work(worker):
                            tasks = await self.fleet.store.holdings(worker)
                            yield Victim(member, worker, self.stage, tasks, stopped_at)
                            return
            await asyncio.sleep(0.02)

    async def id_of(self, newcomer: Member) -> str:
        """Once it is ready."""

        async def announced() -> str | None:
            workers = await self.fleet.workers(newcomer.role)
            return next((worker for worker in workers if workers[worker] is newcomer), None)

        return await until(announced, every_s=0.25)

    async def takeovers(self, victim: Victim) -> dict[Holding, float]:
        """Wait until each of its tasks has another holder or has ended, and say when."""
        seconds: dict[Holding, float] = {}

        async def have_all_moved() -> bool:
            for task in victim.tasks - await self.fleet.store.holdings(victim.id):
                seconds.setdefault(task, time.monotonic() - victim.stopped_at)
            return len(seconds) == len(victim.tasks)

        await until(have_all_moved)
        return seconds

    async def any_gateway(self) -> Gateway:
        await self.fleet.until_whole(GATEWAY)
        return self.random.choice(self.fleet.balancer.gateways)

    async def withdrawn_gateway(self) -> Gateway:
        """The balancer sends it nothing more."""
        gateway = await self.any_gateway()
        self.fleet.balancer.gateways.remove(gateway)
        return gateway

    async def _holds_work(self, worker: str) -> bool:
        queues = set(map(self.stage.queue, Priority))
        return any(each.queue in queues for each in await self.fleet.store.holdings(worker))
