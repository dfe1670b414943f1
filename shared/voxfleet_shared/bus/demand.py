"""Which on-demand models are in use: gateways renew a key for each, and loaders watch it.

No task is lost to a model that is just stopping. The task stays in its queue, and its gateway keeps
renewing the key, so the loader starts the model again.
"""

import asyncio
import contextlib
import functools
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NoReturn

from voxfleet_shared.bus import keys
from voxfleet_shared.bus.connection import Bus
from voxfleet_shared.concurrency import race

_BLOCK_MS = 5000


class Demand:
    """A gateway's count of what is using each model."""

    def __init__(self, bus: Bus, lease_s: float) -> None:
        self._bus = bus
        self._lease_s = lease_s
        self._users = Counter[str]()
        """A count stays until it has been sent, even at 0."""
        self._sent_at: dict[str, float] = {}
        self._is_urgent = asyncio.Event()

    @contextlib.contextmanager
    def using(self, *models: str) -> Iterator[None]:
        """Have these models loaded, and kept so during the block."""
        self._users.update(models)
        since = time.monotonic() - self._lease_s / 3
        if any(self._sent_at.get(model, -math.inf) < since for model in models):
            self._is_urgent.set()
        try:
            yield
        finally:
            self._users.subtract(models)

    async def renew_forever(self, is_on_demand: Callable[[str], object]) -> NoReturn:
        while True:
            self._is_urgent.clear()
            models, self._users = list(self._users), +self._users
            self._sent_at |= dict.fromkeys(models, time.monotonic())
            if names := [keys.demand(model) for model in models if is_on_demand(model)]:
                lease_ms = round(self._lease_s * 1000)
                renew = functools.partial(self._bus.script, "demand", names, [lease_ms])
                await self._bus.best_effort(renew)
            await race(self._is_urgent.wait(), asyncio.sleep(self._lease_s / 6))


async def wait_for_demand(bus: Bus, model: str) -> None:
    stream = keys.demand(model)
    while not await bus.retry(lambda: bus.control.xread({stream: 0}, count=1, block=_BLOCK_MS)):
        pass


async def wait_until_idle(bus: Bus, model: str, idle_s: float, lease_s: float) -> None:
    """The key outlives the last use by a lease, so that is the shortest idle time."""
    idle_at = math.inf
    while time.monotonic() < idle_at:
        await asyncio.sleep(lease_s / 6)
        if await bus.retry(lambda: bus.control.exists(keys.demand(model))):
            idle_at = math.inf
        else:
            idle_at = min(idle_at, time.monotonic() + idle_s - lease_s)
