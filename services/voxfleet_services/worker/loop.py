"""The batching loop that every role runs. It knows queues and deadlines, and nothing of tensors.

A lone task starts at once, and whatever arrives meanwhile forms the next batch. While calls are
open, work that gives way to them has a lane of its own, so that a live task never waits for it.
"""

import asyncio
import logging
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn

from voxfleet_services.cores import GIVING_WAY
from voxfleet_services.roles.handler import Handler
from voxfleet_services.watchdog import Watchdog
from voxfleet_services.worker.exhaustion import is_out_of_memory
from voxfleet_services.worker.observing import count, observing
from voxfleet_shared.bus.consumer import Claim, Consumer
from voxfleet_shared.bus.replies import Outcome
from voxfleet_shared.concurrency import cancel_all, first_of, in_background
from voxfleet_shared.config import BusConfig
from voxfleet_shared.errors import ModelLostError, TaskFailedError, VoxfleetError
from voxfleet_shared.messages import Priority

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Lane:
    priorities: Sequence[Priority]
    gives_way: bool = False


class WorkerLoop:
    def __init__(
        self, consumer: Consumer, handler: Handler, config: BusConfig, pulse: threading.Event
    ) -> None:
        """The handler sets `pulse` to show that long work is getting on."""
        self._watchdog = Watchdog(pulse)
        self._consumer = consumer
        self._handler = handler
        self._config = config
        self._batches: dict[asyncio.Task[None], _Lane] = {}

    async def run(self, stop: asyncio.Event) -> None:
        """Work until `stop` is set, then finish what is in hand."""
        try:
            async with in_background(self._renew_leases(), self._watch_for_hang()):
                while not stop.is_set():
                    await self._claim_or_wait(stop)
                while self._batches:
                    await self._batch_ended()
        finally:
            await cancel_all(self._batches)

    async def _claim_or_wait(self, stop: asyncio.Event) -> None:
        lanes = [lane for lane in self._lanes() if self._has_room(lane)]
        for lane in lanes:
            if batch := await self._consumer.claim(self._handler.batch_size, lane.priorities):
                self._batches[asyncio.create_task(self._run_batch(batch, lane))] = lane
                return
        if awaited := [priority for lane in lanes for priority in lane.priorities]:
            news = self._consumer.wait_for_news(awaited)
        else:  # A call may open, or the handler may make room by raising its concurrency.
            news = asyncio.sleep(self._config.lease_s / 6)
        await first_of(stop.wait(), self._batch_ended(), news)

    def _lanes(self) -> list[_Lane]:
        patient = self._handler.gives_way if self._consumer.calls_are_open else ()
        urgent = _Lane([priority for priority in Priority if priority not in patient])
        return [urgent, _Lane(patient, gives_way=True)] if patient else [urgent]

    def _has_room(self, lane: _Lane) -> bool:
        isolating = any(claim.suspect for claim in self._consumer.held)
        running = sum(each.gives_way == lane.gives_way for each in self._batches.values())
        return not isolating and running < self._handler.concurrency

    async def _batch_ended(self) -> None:
        if not self._batches:
            await asyncio.Future()
        ended, _ = await asyncio.wait(self._batches, return_when=asyncio.FIRST_COMPLETED)
        for batch in ended:
            del self._batches[batch]
            batch.result()

    async def _renew_leases(self) -> NoReturn:
        while True:
            await asyncio.sleep(self._config.lease_s / 6)
            await self._consumer.renew()

    async def _watch_for_hang(self) -> NoReturn:
        # Ticks are counted, not timed, so that a pause of the whole machine is no hang.
        limit, tick_s = self._config.task_deadline_s, self._config.lease_s / 6
        while True:
            await asyncio.sleep(tick_s)
            if self._watchdog.tick(tick_s) >= limit:
                raise ModelLostError(f"the {self._consumer.stage} hung for {limit:g} s")

    async def _run_batch(self, batch: Sequence[Claim], lane: _Lane) -> None:
        GIVING_WAY.set(lane.gives_way)
        stage, held = self._consumer.stage, self._consumer.held
        with observing(stage, batch, together=len(held)), self._watchdog.batch():
            outcomes = await self._outcomes(batch)
        for claim, outcome in zip(batch, outcomes, strict=True):
            count(stage, claim, outcome)
            if claim in held:
                await self._consumer.finish(claim, outcome)

    async def _outcomes(self, batch: Sequence[Claim]) -> Sequence[Outcome]:
        if not any(claim.wanted for claim in batch):
            return [TaskFailedError("Cancelled.")] * len(batch)
        result = await self._attempt(batch)
        if any(claim.wanted for claim in batch):  # Giving up on work says nothing of the model.
            self._watchdog.answered(by_model=not isinstance(result, VoxfleetError))
        if not isinstance(result, VoxfleetError):
            return result
        if len(batch) == 1:
            return [result]
        # One bad input must not fail its batch-mates.
        return [outcome for claim in batch for outcome in await self._outcomes([claim])]

    async def _attempt(self, batch: Sequence[Claim]) -> Sequence[Outcome] | VoxfleetError:
        try:
            return await self._handler.run(batch)
        except ModelLostError:
            raise
        except VoxfleetError as error:
            return error
        except Exception as error:
            log.exception("a batch failed")
            kind, was_exhausted = type(error).__name__, is_out_of_memory(error)
        # Only now, because the error's frames hold on to their tensors.
        await self._check_model()
        if was_exhausted and len(batch) == 1:
            self._pass_on(batch[0])
        return TaskFailedError(f"The {self._consumer.stage} failed with {kind}.")

    def _pass_on(self, claim: Claim) -> None:
        """Memory may be found later, or in another worker, or else in a new process."""
        if claim.suspect:
            raise ModelLostError(f"the {self._consumer.stage} keeps running out of memory")
        self._consumer.abandon(claim)

    async def _check_model(self) -> None:
        """After some faults a GPU fails everything, quickly, and would draw all the work."""
        try:
            await self._handler.check()
        except Exception as error:
            raise ModelLostError(f"the {self._consumer.stage} has broken: {error!r}") from None
