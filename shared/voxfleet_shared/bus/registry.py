"""Which workers exist. Workers announce themselves several times per lease; gateways listen."""

import asyncio
import math
import time
from collections import defaultdict
from dataclasses import dataclass
from typing import NoReturn

from pydantic import ValidationError

from voxfleet_shared.bus import keys
from voxfleet_shared.bus.connection import Bus
from voxfleet_shared.bus.keys import Stage
from voxfleet_shared.config import BusConfig
from voxfleet_shared.errors import SetupError
from voxfleet_shared.messages import WorkerStatus

_REMEMBERED_S = 600
_FAILED_STARTS = 3
"""After so many in a row, a worker that is loading is no longer expected to become ready."""


async def announce(bus: Bus, announcement: WorkerStatus, lease_s: float) -> None:
    field = f"{announcement.worker}:{announcement.model}"
    args = [field, announcement.model_dump_json(), round(lease_s * 1000)]
    if found := await bus.script("announce", [keys.ROSTER], args):
        other = WorkerStatus.model_validate_json(found)
        raise SetupError(
            f"model '{other.model}' is already served with different weights, by {other.worker}; "
            "stop that worker or give this model another name"
        )


@dataclass(frozen=True)
class _Sighting:
    announcement: WorkerStatus
    at: float
    """On this process's monotonic clock, which stands still while a laptop sleeps."""
    first_read_at: float


class WorkerRegistry:
    """A gateway's memory of the announcements, which outlasts a restart of Redis."""

    def __init__(self, bus: Bus, config: BusConfig) -> None:
        self._bus = bus
        self._config = config
        self._sightings: dict[bytes, _Sighting] = {}
        self.failing: set[Stage] = set()
        """The stages whose workers keep dying before they are ready."""

    def alive(self) -> list[WorkerStatus]:
        return self._seen_within(self._config.lease_s)

    def expected(self) -> list[WorkerStatus]:
        """The workers that are alive, and those that may be restarting, unless in vain."""
        seen = self._seen_within(self._config.lease_s + self._config.restart_grace_s)
        return [each for each in seen if Stage(each.model, each.role) not in self.failing]

    def ready(self, stage: Stage) -> list[WorkerStatus]:
        return [
            each
            for each in self.alive()
            if Stage(each.model, each.role) == stage and each.state == "ready"
        ]

    def capacity(self, stage: Stage) -> int:
        return sum(each.capacity for each in self.ready(stage))

    async def follow(self) -> NoReturn:
        while True:
            await self.refresh()
            await asyncio.sleep(self._config.lease_s / 6)

    async def refresh(self) -> None:
        await self._bus.if_reachable(self._read)

    async def _read(self) -> None:
        reading = self._bus.control.pipeline(transaction=False)  # A full Redis refuses MULTI.
        reading.hgetall(keys.ROSTER)
        reading.time()
        records, (seconds, microseconds) = await reading.execute()
        now = time.monotonic()
        for field, record in records.items():
            time_ms, _, body = record.partition(b" ")
            at = now - (seconds + microseconds / 1e6 - int(time_ms) / 1000)
            try:
                announcement = WorkerStatus.model_validate_json(body)
            except ValidationError:
                continue  # A newer worker, with a role that this gateway could not use anyway.
            known = self._sightings.get(field) or _Sighting(announcement, at, now)
            self._sightings[field] = _Sighting(announcement, max(at, known.at), known.first_read_at)
        self._sightings = {
            field: sighting
            for field, sighting in self._sightings.items()
            if now - sighting.at
            < self._config.lease_s + self._config.restart_grace_s + _REMEMBERED_S
        }
        self.failing = self._failing_stages(now)

    def _failing_stages(self, now: float) -> set[Stage]:
        """A start has failed if its worker fell silent while loading.

        Only starts that followed one another count: replicas may stall together, and then go on.
        """
        failures: dict[Stage, list[_Sighting]] = defaultdict(list)
        for each in sorted(self._sightings.values(), key=lambda sighting: sighting.at):
            row = failures[Stage(each.announcement.model, each.announcement.role)]
            ended_at = max(row[-1].at, row[-1].first_read_at) if row else -math.inf
            if each.announcement.state != "loading":
                row.clear()
            elif now - each.at > self._config.lease_s and each.first_read_at > ended_at:
                row.append(each)
        return {stage for stage, row in failures.items() if len(row) >= _FAILED_STARTS}

    def _seen_within(self, seconds: float) -> list[WorkerStatus]:
        """Most recently heard first."""
        since = time.monotonic() - seconds
        recent = sorted(self._sightings.values(), key=lambda sighting: -sighting.at)
        return [
            s.announcement for s in recent if s.at >= since and s.announcement.state != "stopped"
        ]
