"""Tensors by reference: safetensors split over a hash's fields, so no one value stalls Redis."""

import asyncio
import contextlib
import uuid
from collections import Counter
from collections.abc import AsyncIterator, Collection
from functools import partial
from typing import Any, NoReturn
from weakref import WeakValueDictionary

import numpy as np
from redis.exceptions import OutOfMemoryError, ResponseError

from voxfleet_shared.bus import keys
from voxfleet_shared.bus.connection import Bus
from voxfleet_shared.config import MB, BusConfig
from voxfleet_shared.errors import TensorMissingError
from voxfleet_shared.telemetry.context import RequestContext
from voxfleet_shared.tensor_format import SerialisedTensors, Tensors, load_tensors

PART_BYTES = 4 << 20
_UNCLAIMED_TTL_MS = 30_000
"""A task that reads a tensor extends its TTL, so only an unused tensor expires this soon."""


class TensorStore:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus

    async def put(self, name: str, tensors: Tensors) -> None:
        key, data = keys.tensor(name), SerialisedTensors(tensors)
        await self._bus.retry(lambda: self._write(key, data), fail_if_full=True)

    async def _write(self, key: str, data: SerialisedTensors) -> None:
        # A tensor of several parts is written under a temporary key, so readers see all or none.
        temp = key if data.size <= PART_BYTES else keys.tensor(f"temp:{uuid.uuid4().hex}")
        try:
            for index, part in enumerate(data.parts(PART_BYTES)):
                pipeline = self._bus.bulk.pipeline(transaction=False)
                pipeline.hset(temp, mapping={str(index): part, "size": data.size})
                pipeline.pexpire(temp, _UNCLAIMED_TTL_MS)
                await pipeline.execute()
        except OutOfMemoryError:
            await self._bus.bulk.delete(temp)
            raise
        if temp != key:
            with contextlib.suppress(ResponseError):  # Redis restarted; the reader will notice.
                await self._bus.bulk.rename(temp, key)

    async def get(self, name: str) -> Tensors:
        key = keys.tensor(name)

        async def read() -> bytearray:
            head: Any = await self._bus.bulk.hmget(key, ["size", "0"])
            content, size, part = bytearray(), int(head[0] or 0), head[1]
            while part:
                content += part
                if len(content) >= size:
                    return content
                part = await self._bus.bulk.hget(key, str(len(content) // PART_BYTES))
            raise TensorMissingError(f"Tensor {name} is not in Redis.")

        return load_tensors(np.frombuffer(await self._bus.retry(read), np.uint8))

    @contextlib.asynccontextmanager
    async def temporary(self, tensors: Tensors) -> AsyncIterator[str]:
        """Store the tensors until the block ends, and yield their name."""
        name = uuid.uuid4().hex
        try:
            await self.put(name, tensors)
            yield name
        finally:
            self._bus.cleanup_later(lambda: self._bus.control.unlink(keys.tensor(name)))


class TensorBudget:
    """Limits the memory that a gateway's tensors take in Redis.

    A tensor is pinned from before it is computed until it has been read, and new work waits while
    pinned tensors fill the budget. An unpinned tensor joins a cache, which evicts the oldest.
    """

    def __init__(self, bus: Bus, config: BusConfig) -> None:
        self._bus = bus
        self._cache_bytes = config.cache_mb * MB
        self._budget_bytes = config.pinned_mb * MB
        self._pinned_bytes = 0
        self._pins: Counter[str] = Counter()
        self._compute_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._caller_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._queue_lock = asyncio.Lock()
        self._freed = asyncio.Event()

    @contextlib.asynccontextmanager
    async def pin(self, names: Collection[str], size_bytes: int) -> AsyncIterator[None]:
        """Reserve memory for all the tensors together, or two requests could deadlock."""
        if size_bytes:
            await self._reserve(size_bytes)
        self._pins.update(names)
        try:
            yield
        finally:
            self._pinned_bytes -= size_bytes
            self._freed.set()
            self._pins -= Counter(names)
            limits = [self._cache_bytes, keys.CACHE_TTL_MS]
            for name in set(names).difference(self._pins):
                add_to_cache = partial(self._bus.script, "cache_add", keys.cache(name), limits)
                self._bus.cleanup_later(add_to_cache)

    @contextlib.asynccontextmanager
    async def compute_lock(self, name: str) -> AsyncIterator[bool]:
        """Yield whether a pinned tensor exists. The lock lets only one request compute it."""
        take_from_cache = partial(self._bus.script, "cache_take", keys.cache(name))
        async with self._compute_locks.setdefault(name, asyncio.Lock()):
            exists = bool(await self._bus.retry(take_from_cache))
            yield exists
            if not exists:  # Extend its TTL while the request's other tensors are computed.
                await self._bus.retry(take_from_cache)

    async def renew_pins_forever(self) -> NoReturn:
        """Keep pinned tensors from expiring: the task that would renew them may be far off."""
        while True:
            await asyncio.sleep(keys.TTL_MS / 1000 / 3)
            await self._bus.best_effort(self._renew_pins)

    async def _renew_pins(self) -> None:
        renewal = self._bus.control.pipeline(transaction=False)
        for name in self._pins:
            renewal.pexpire(keys.tensor(name), keys.TTL_MS)
        await renewal.execute()

    async def _reserve(self, size_bytes: int) -> None:
        """Wait in FIFO order, so large tensors do not starve. Each caller queues one at a time."""
        async with (
            self._caller_locks.setdefault(RequestContext.current().caller, asyncio.Lock()),
            self._queue_lock,
        ):
            while self._pinned_bytes and self._pinned_bytes + size_bytes > self._budget_bytes:
                self._freed.clear()
                await self._freed.wait()
            self._pinned_bytes += size_bytes
