"""Presence: workers and loaders send several heartbeats per lease, and gateways announce calls."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Generic, NoReturn, TypeVar

from pydantic import ValidationError

from voxfleet_shared.bus import keys
from voxfleet_shared.bus.connection import Bus
from voxfleet_shared.bus.demand import Demand
from voxfleet_shared.bus.keys import ModelStage
from voxfleet_shared.concurrency import background_tasks
from voxfleet_shared.config import BusConfig
from voxfleet_shared.errors import SetupError, UnavailableError
from voxfleet_shared.messages import LoaderStatus, Role, WorkerStatus

S = TypeVar("S", WorkerStatus, LoaderStatus)

_RETENTION_S = 600
_REMOVED = -1
"""The generation of a model that a reload has removed, which no worker has."""
_MAX_FAILED_STARTS = 3
"""After this many failed starts in a row, a loading worker is no longer expected to get ready."""


async def announce(bus: Bus, status: WorkerStatus, lease_s: float) -> None:
    field = f"{status.worker}:{status.model}"
    args = [field, status.model_dump_json(), round(lease_s * 1000)]
    if found := await bus.script("announce", [keys.WORKERS], args):
        other = WorkerStatus.model_validate_json(found)
        raise SetupError(
            f"model '{other.model}' is already served with different weights, by {other.worker}; "
            "stop that worker or give this model another name or generation"
        )


async def announce_loader(bus: Bus, status: LoaderStatus, lease_s: float) -> None:
    args = [f"{status.loader}:{status.model}", status.model_dump_json(), round(lease_s * 1000)]
    await bus.script("announce", [keys.LOADERS], args)


@dataclass(frozen=True)
class _LastHeartbeat(Generic[S]):
    status: S
    at: float
    """On this process's monotonic clock, which stops while a laptop sleeps."""
    first_read_at: float


class WorkerRegistry:
    """A gateway's record of the workers' heartbeats, which survives a restart of Redis."""

    def __init__(self, bus: Bus, config: BusConfig) -> None:
        self._bus = bus
        self._config = config
        self._heartbeats: dict[bytes, _LastHeartbeat[WorkerStatus]] = {}
        self._loaders: dict[bytes, _LastHeartbeat[LoaderStatus]] = {}
        self._generations: dict[str, int] = {}
        self.demand = Demand(bus, config.lease_s)
        self.failing: set[ModelStage] = set()
        """The stages whose workers keep dying before they are ready."""

    def select_generations(self, generations: Mapping[str, int]) -> None:
        """Choose the workers that new requests get. Others serve only a stage that names theirs."""
        self._generations = dict.fromkeys(self._generations, _REMOVED) | dict(generations)
        self.failing = {it for it in self.failing if it.generation == self.generation_of(it.model)}

    def pin(self, stage: ModelStage) -> ModelStage:
        if stage.generation is not None:
            return stage
        return replace(stage, generation=self.generation_of(stage.model))

    def generation_of(self, model: str) -> int:
        return self._generations.get(model, 0)

    def is_removed(self, model: str) -> bool:
        return self.generation_of(model) == _REMOVED

    def alive(self) -> list[WorkerStatus]:
        return _seen_within(self._heartbeats, self._config.lease_s)

    def expected(self) -> list[WorkerStatus]:
        """The workers that are alive, and those that may be restarting, unless they crash-loop."""
        seen = _seen_within(self._heartbeats, self._config.lease_s + self._config.restart_grace_s)
        current = (each for each in seen if each.generation == self.generation_of(each.model))
        return [each for each in current if ModelStage(each.model, each.role) not in self.failing]

    def ready(self, stage: ModelStage) -> list[WorkerStatus]:
        generation = self.pin(stage).generation
        ready = (it for it in self.alive() if it.state == "ready" and it.generation == generation)
        return [each for each in ready if ModelStage(each.model, each.role) == stage]

    def capacity(self, stage: ModelStage) -> int:
        return sum(each.capacity for each in self.ready(stage))

    def loaders(self, model: str | None = None, role: Role | None = None) -> list[LoaderStatus]:
        """The loaders that are alive, or may be restarting."""
        current = (
            it for it in self._all_loaders(model) if it.generation == self.generation_of(it.model)
        )
        return [it for it in current if role in (None, *it.roles)]

    def _all_loaders(self, model: str | None) -> list[LoaderStatus]:
        seen = _seen_within(self._loaders, self._config.lease_s + self._config.restart_grace_s)
        return [it for it in seen if model in (None, it.model)]

    def _loaders_of(self, stage: ModelStage) -> list[LoaderStatus]:
        generation, found = self.pin(stage).generation, self._all_loaders(stage.model)
        return [it for it in found if it.generation == generation and stage.role in it.roles]

    def can_serve(self, model: str, generation: int) -> bool:
        """Whether each role of that generation has a ready worker, or would get one on demand."""
        cards = [it.card for it in self.alive() if it.model == model and it.card]
        cards += (it.model_card for it in self._all_loaders(model))
        roles = {role for it in cards if it.generation == generation for role in it.roles}
        stages = [ModelStage(model, role, generation) for role in roles]
        return bool(stages) and all(self.ready(it) or self.will_load(it) for it in stages)

    def will_load(self, stage: ModelStage) -> bool:
        """Whether a loader is starting the stage, or would on demand."""
        states = {each.state for each in self._loaders_of(stage)}
        return bool(states - {"loaded", "failed"}) and stage not in self.failing

    def check_loaders(self, stage: ModelStage) -> None:
        """Raise if the stage has no worker because its loaders have just failed."""
        loaders = self._loaders_of(stage)
        if {each.state for each in loaders} == {"failed"} and not self.ready(stage):
            message = f"The model '{stage.model}' could not be loaded: {loaders[0].error}"
            raise UnavailableError(message, param="model")

    async def refresh_forever(self) -> NoReturn:
        async with background_tasks(self.demand.renew_forever(self._all_loaders)):
            while True:
                await self.refresh()
                await asyncio.sleep(self._config.lease_s / 6)

    async def refresh(self) -> None:
        await self._bus.best_effort(self._read)

    async def _read(self) -> None:
        pipeline = self._bus.control.pipeline(transaction=False)  # A full Redis refuses MULTI.
        pipeline.hgetall(keys.WORKERS)
        pipeline.hgetall(keys.LOADERS)
        pipeline.time()
        workers, loaders, (seconds, microseconds) = await pipeline.execute()
        now = time.monotonic()
        since = now - self._config.lease_s - self._config.restart_grace_s - _RETENTION_S

        def merge(
            known: dict[bytes, _LastHeartbeat[S]], records: dict[bytes, bytes], kind: type[S]
        ) -> dict[bytes, _LastHeartbeat[S]]:
            for field, record in records.items():
                time_ms, _, body = record.partition(b" ")
                at = now - (seconds + microseconds / 1e6 - int(time_ms) / 1000)
                try:
                    status = kind.model_validate_json(body)
                except ValidationError:
                    continue  # A newer worker, with a role that this gateway could not use anyway.
                last = known.get(field) or _LastHeartbeat(status, at, now)
                known[field] = _LastHeartbeat(status, max(at, last.at), last.first_read_at)
            return {field: each for field, each in known.items() if each.at > since}

        self._heartbeats = merge(self._heartbeats, workers, WorkerStatus)
        self._loaders = merge(self._loaders, loaders, LoaderStatus)
        # A loader that reports its failures also decides when to try again.
        retried = {each.model for each in self.loaders() if each.error}
        self.failing = {stage for stage in self._failing_stages(now) if stage.model not in retried}

    def _failing_stages(self, now: float) -> set[ModelStage]:
        """A start has failed if the worker's heartbeats stopped while it was loading.

        Only consecutive starts count, because replicas may stall together and then recover.
        """
        failures: dict[ModelStage, list[_LastHeartbeat[WorkerStatus]]] = defaultdict(list)
        for each in sorted(self._heartbeats.values(), key=lambda heartbeat: heartbeat.at):
            status = each.status
            if status.generation != self.generation_of(status.model):
                continue
            streak = failures[ModelStage(status.model, status.role, status.generation)]
            ended_at = max(streak[-1].at, streak[-1].first_read_at) if streak else -math.inf
            if each.status.state != "loading":
                streak.clear()
            elif now - each.at > self._config.lease_s and each.first_read_at > ended_at:
                streak.append(each)
        return {stage for stage, streak in failures.items() if len(streak) >= _MAX_FAILED_STARTS}


def _seen_within(heartbeats: Mapping[bytes, _LastHeartbeat[S]], seconds: float) -> list[S]:
    """The most recent heartbeat first."""
    since = time.monotonic() - seconds
    recent = sorted(heartbeats.values(), key=lambda heartbeat: -heartbeat.at)
    return [each.status for each in recent if each.at >= since and each.status.state != "stopped"]


async def announce_call_forever(bus: Bus, lease_s: float) -> NoReturn:
    """Tell workers that a call is open, so that they make way before its first task arrives."""
    while True:
        await bus.best_effort(lambda: bus.control.set(keys.CALLS, 1, px=round(lease_s * 1000)))
        await asyncio.sleep(lease_s / 3)
