"""The base of the roles on an LLM engine: each task streams by itself, and the engine batches."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Sequence

from voxfleet_services.engines.engine import Engine
from voxfleet_services.roles.handler import WorkerContext
from voxfleet_shared.bus.consumer import Claim
from voxfleet_shared.bus.replies import TaskResult
from voxfleet_shared.concurrency import run_unless_stopped
from voxfleet_shared.errors import TaskFailedError
from voxfleet_shared.messages import Delta, Priority


class StreamingHandler(ABC):
    batch_size = 1
    deprioritised: Sequence[Priority] = ()  # Each step serves all its tasks together.

    def __init__(self, engine: Engine, worker: WorkerContext) -> None:
        self.concurrency = engine.capacity
        self.variant = engine.variant
        self._engine = engine
        self._worker = worker

    async def run(self, batch: Sequence[Claim]) -> list[TaskResult]:
        [claim] = batch
        last = await run_unless_stopped(self._stream(claim), claim.dropped)
        return [last or TaskFailedError("Cancelled.")]

    @abstractmethod
    async def _start(self, claim: Claim) -> AsyncGenerator[Delta]:
        """Return the reply's deltas. The last has the ending."""

    async def _stream(self, claim: Claim) -> Delta:
        async with contextlib.aclosing(await self._start(claim)) as deltas:
            while not (delta := await anext(deltas)).ending:
                await self._worker.send_delta(claim, delta)
            return delta
