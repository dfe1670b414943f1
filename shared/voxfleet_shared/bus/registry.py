"""Presence: workers send heartbeats several times per lease, and gateways announce live calls."""

import asyncio
import math
import time
from collections import defaultdict
from dataclasses import dataclass
from typing import NoReturn

from pydantic import ValidationError

from voxfleet_shared.bus import keys
from voxfleet_shared.bus.connection import Bus
from voxfleet_shared.bus.keys import ModelStage
from voxfleet_shared.config import BusConfig
from voxfleet_shared.errors import SetupError
from voxfleet_shared.messages import WorkerStatus

_RETENTION_S = 600
_MAX_FAILED_STARTS = 3
"""After this many failed starts in a row, a loading worker is no longer expected to get ready."""


async def announce(bus: Bus, status: WorkerStatus, lease_s: float) -> None:
    field = f"{status.worker}:{status.model}"
    args = [field, status.model_dump_json(), round(lease_s * 1000)]
    if found := await bus.script("announce", [keys.WORKERS], args):
        other = WorkerStatus.model_validate_json(found)
        raise SetupError(
            f"model '{other.model}' is already served with different weights, by {other.worker}; "
            "stop that worker or give this model another name"
        )


@dataclass(frozen=True)
class _LastHeartbeat:
    status: WorkerStatus
    at: float
    """On this process's monotonic clock, which stops while a laptop sleeps."""
    first_read_at: float


class WorkerRegistry:
    """A gateway's record of the workers' heartbeats, which survives a restart of Redis."""

    def __init__(self, bus: Bus, config: BusConfig) -> None:
        self._bus = bus
        self._config = config
        self._heartbeats: dict[bytes, _LastHeartbeat] = {}
        self.failing: set[ModelStage] = set()
        """The stages whose workers keep dying before they are ready."""

    def alive(self) -> list[WorkerStatus]:
        return self._seen_within(self._config.lease_s)

    def expected(self) -> list[WorkerStatus]:
        """The workers that are alive, and those that may be restarting, unless they crash-loop."""
        seen = self._seen_within(self._config.lease_s + self._config.restart_grace_s)
        return [each for each in seen if ModelStage(each.model, each.role) not in self.failing]

    def ready(self, stage: ModelStage) -> list[WorkerStatus]:
        ready = (each for each in self.alive() if each.state == "ready")
        return [each for each in ready if ModelStage(each.model, each.role) == stage]

    def capacity(self, stage: ModelStage) -> int:
        return sum(each.capacity for each in self.ready(stage))

    async def refresh_forever(self) -> NoReturn:
        while True:
            await self.refresh()
            await asyncio.sleep(self._config.lease_s / 6)

    async def refresh(self) -> None:
        await self._bus.best_effort(self._read)

    async def _read(self) -> None:
        pipeline = self._bus.control.pipeline(transaction=False)  # A full Redis refuses MULTI.
        pipeline.hgetall(keys.WORKERS)
        pipeline.time()
        records, (seconds, microseconds) = await pipeline.execute()
        now = time.monotonic()
        for field, record in records.items():
            time_ms, _, body = record.partition(b" ")
            at = now - (seconds + microseconds / 1e6 - int(time_ms) / 1000)
            try:
                status = WorkerStatus.model_validate_json(body)
            except ValidationError:
                continue  # A newer worker, with a role that this gateway could not use anyway.
            known = self._heartbeats.get(field) or _LastHeartbeat(status, at, now)
            self._heartbeats[field] = _LastHeartbeat(status, max(at, known.at), known.first_read_at)
        since = now - self._config.lease_s - self._config.restart_grace_s - _RETENTION_S
        self._heartbeats = {field: it for field, it in self._heartbeats.items() if it.at > since}
        self.failing = self._failing_stages(now)

    def _failing_stages(self, now: float) -> set[ModelStage]:
        """A start has failed if the worker's heartbeats stopped while it was loading.

        Only consecutive starts count, because replicas may stall together and then recover.
        """
        failures: dict[ModelStage, list[_LastHeartbeat]] = defaultdict(list)
        for each in sorted(self._heartbeats.values(), key=lambda heartbeat: heartbeat.at):
            streak = failures[ModelStage(each.status.model, each.status.role)]
            ended_at = max(streak[-1].at, streak[-1].first_read_at) if streak else -math.inf
            if each.status.state != "loading":
                streak.clear()
            elif now - each.at > self._config.lease_s and each.first_read_at > ended_at:
                streak.append(each)
        return {stage for stage, streak in failures.items() if len(streak) >= _MAX_FAILED_STARTS}

    def _seen_within(self, seconds: float) -> list[WorkerStatus]:
        """The most recent heartbeat first."""
        since = time.monotonic() - seconds
        recent = sorted(self._heartbeats.values(), key=lambda heartbeat: -heartbeat.at)
        return [s.status for s in recent if s.at >= since and s.status.state != "stopped"]


async def announce_call_forever(bus: Bus, lease_s: float) -> NoReturn:
    """Tell workers that a call is open, so that they make way before its first task arrives."""
    while True:
        await bus.best_effort(lambda: bus.control.set(keys.CALLS, 1, px=round(lease_s * 1000)))
        await asyncio.sleep(lease_s / 3)
