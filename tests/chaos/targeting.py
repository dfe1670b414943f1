"""What a fault has to work with, and how it finds a process that holds work."""

import asyncio
import contextlib
import random
import time
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass

from tests.chaos.balancer import Gateway
from tests.chaos.clients import Clients
from tests.chaos.fleet import Fleet
from tests.chaos.models import STAGES
from tests.chaos.redis import ClaimedTask
from tests.chaos.replica import GATEWAY, Replica
from tests.chaos.waiting import until
from voxfleet_shared.bus.keys import ModelStage
from voxfleet_shared.messages import Priority

_IN_TRANSIT_S = 0.1


@dataclass(frozen=True)
class Target:
    replica: Replica
    id: str
    stage: ModelStage
    tasks: set[ClaimedTask]
    stopped_at: float

    def __str__(self) -> str:
        return f"{self.replica.name} with {len(self.tasks)} in hand, at work on {self.stage.model}"


@dataclass(frozen=True)
class FaultContext:
    fleet: Fleet
    clients: Clients
    stage: ModelStage
    """Whose work a fault in a worker is to hit."""
    random: random.Random
    takeovers_s: list[float]
    """One for each task that a killed worker held."""

    @contextlib.asynccontextmanager
    async def worker_at_work(self) -> AsyncIterator[Target]:
        """Any, once there is another to take over."""
        await self.fleet.until_ready(self.stage.role)
        while not (workers := await self.fleet.workers(self.stage.role)):  # None is loaded.
            await self.clients.send(STAGES[self.stage], self.fleet.balancer.next()).has_begun.wait()
        async with self.at_work(workers) as target:
            yield target

    @contextlib.asynccontextmanager
    async def at_work(self, workers: Mapping[str, Replica]) -> AsyncIterator[Target]:
        """One is frozen during the block, so that it cannot finish before the fault strikes."""
        load = None
        while True:
            if not load or load.result:  # A tiny model would seldom be found at work.
                load = self.clients.send(STAGES[self.stage], self.fleet.balancer.next())
            for worker, replica in self.random.sample(list(workers.items()), len(workers)):
                if await self._holds_work(worker):
                    with replica.frozen():
                        stopped_at = time.monotonic()
                        await asyncio.sleep(_IN_TRANSIT_S)
                        if await self._holds_work(worker):
                            tasks = await self.fleet.redis.claimed_tasks(worker)
                            yield Target(replica, worker, self.stage, tasks, stopped_at)
                            return
            await asyncio.sleep(0.02)

    async def id_of(self, newcomer: Replica) -> str:
        """Once it is ready."""

        async def announced() -> str | None:
            workers = await self.fleet.workers(newcomer.role)
            return next((worker for worker in workers if workers[worker] is newcomer), None)

        return await until(announced, every_s=0.25)

    async def takeovers(self, target: Target) -> dict[ClaimedTask, float]:
        """Wait until each of its tasks has another holder or has ended, and say when."""
        seconds: dict[ClaimedTask, float] = {}

        async def have_all_moved() -> bool:
            for task in target.tasks - await self.fleet.redis.claimed_tasks(target.id):
                seconds.setdefault(task, time.monotonic() - target.stopped_at)
            return len(seconds) == len(target.tasks)

        await until(have_all_moved)
        return seconds

    async def any_gateway(self) -> Gateway:
        await self.fleet.until_ready(GATEWAY)
        return self.random.choice(self.fleet.balancer.gateways)

    async def withdrawn_gateway(self) -> Gateway:
        """The balancer sends it nothing more."""
        gateway = await self.any_gateway()
        self.fleet.balancer.gateways.remove(gateway)
        return gateway

    async def _holds_work(self, worker: str) -> bool:
        queues = set(map(self.stage.queue, Priority))
        return any(each.queue in queues for each in await self.fleet.redis.claimed_tasks(worker))
