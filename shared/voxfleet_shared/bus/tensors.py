"""Tensors by reference: safetensors in a hash of parts, so that no one value stalls Redis."""

import asyncio
import contextlib
import uuid
from collections import Counter
from collections.abc import AsyncIterator, Collection
from typing import Any, NoReturn
from weakref import WeakValueDictionary

import numpy as np
from redis.exceptions import OutOfMemoryError, ResponseError

from voxfleet_shared.bus import keys
from voxfleet_shared.bus.connection import FULL, Bus
from voxfleet_shared.config import BusConfig
from voxfleet_shared.errors import TensorMissingError, UnavailableError
from voxfleet_shared.telemetry.context import RequestContext
from voxfleet_shared.tensor_format import Serialised, Tensors, tensors_in

PART_BYTES = 4 << 20
_UNCLAIMED_TTL_MS = 30_000
"""A task that reads a tensor extends this, so only one that nobody wants expires so soon."""
_MB = 1 << 20


class _FullError(UnavailableError):
    """The cache is emptied once to make room; after that the caller is told."""


class TensorStore:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus

    async def put(self, name: str, tensors: Tensors) -> None:
        data = Serialised(tensors)
        try:
            await self._bus.persist(lambda: self._write(keys.tensor(name), data))
        except _FullError:
            await self._bus.persist(self._bus.drop_cache)
            await self._bus.persist(lambda: self._write(keys.tensor(name), data))

    async def _write(self, key: str, data: Serialised) -> None:
        # Several parts are written aside and renamed, so that a reader sees all of them or none.
        draft = key if data.size <= PART_BYTES else keys.tensor(f"draft:{uuid.uuid4().hex}")
        try:
            for index, part in enumerate(data.parts(PART_BYTES)):
                pipeline = self._bus.bulk.pipeline(transaction=False)
                pipeline.hset(draft, mapping={str(index): part, "size": data.size})
                pipeline.pexpire(draft, _UNCLAIMED_TTL_MS)
                await pipeline.execute()
        except OutOfMemoryError:
            await self._bus.bulk.delete(draft)
            raise _FullError(FULL) from None
        if draft != key:
            with contextlib.suppress(ResponseError):  # Redis restarted; the reader will say so.
                await self._bus.bulk.rename(draft, key)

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

        return tensors_in(np.frombuffer(await self._bus.persist(read), np.uint8))

    @contextlib.asynccontextmanager
    async def lend(self, tensors: Tensors) -> AsyncIterator[str]:
        """Store the tensors for the length of the block, which gets their name."""
        name = uuid.uuid4().hex
        try:
            await self.put(name, tensors)
            yield name
        finally:
            self._bus.tidy(lambda: self._bus.control.unlink(keys.tensor(name)))


class TensorBudget:
    """Bounds what a gateway's work keeps in Redis.

    A tensor is pinned from before it is made until it has been read, and work waits when the pins
    fill their budget. Afterwards it joins a cache, from which the oldest are evicted.
    """

    def __init__(self, bus: Bus, config: BusConfig) -> None:
        self._bus = bus
        self._cache_bytes = config.cache_mb * _MB
        self._budget_bytes = config.pinned_mb * _MB
        self._pinned_bytes = 0
        self._pins: Counter[str] = Counter()
        self._makers: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._lines: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._turn = asyncio.Lock()
        self._freed = asyncio.Event()

    @contextlib.asynccontextmanager
    async def pin(self, names: Collection[str], size_bytes: int) -> AsyncIterator[None]:
        """Reserve room for tensors, all at once, or two requests could each wait for the other."""
        if size_bytes:
            await self._reserve(size_bytes)
        self._pins.update(names)
        try:
            yield
        finally:
            self._pinned_bytes -= size_bytes
            self._freed.set()
            self._pins -= Counter(names)
            for name in set(names).difference(self._pins):
                self._leave_in_cache(name)

    @contextlib.asynccontextmanager
    async def making(self, name: str) -> AsyncIterator[bool]:
        """The block learns whether a pinned tensor exists. Others who need it wait their turn."""
        async with self._makers.setdefault(name, asyncio.Lock()):
            exists = await self._take(name)
            yield exists
            if not exists:  # It must last while the others of its request are made.
                await self._take(name)

    async def keep_pins(self) -> NoReturn:
        """A pinned tensor may have to wait long for the task that would renew it."""
        while True:
            await asyncio.sleep(keys.TTL_MS / 1000 / 3)
            await self._bus.if_reachable(self._renew_pins)

    async def _renew_pins(self) -> None:
        renewal = self._bus.control.pipeline(transaction=False)
        for name in self._pins:
            renewal.pexpire(keys.tensor(name), keys.TTL_MS)
        await renewal.execute()

    async def _take(self, name: str) -> bool:
        cache_keys = keys.cache(name)
        return bool(await self._bus.persist(lambda: self._bus.script("cache_take", cache_keys)))

    def _leave_in_cache(self, name: str) -> None:
        args = [self._cache_bytes, keys.CACHE_TTL_MS]
        self._bus.tidy(lambda: self._bus.script("cache_add", keys.cache(name), args))

    async def _reserve(self, size_bytes: int) -> None:
        """Each caller has one place in the line, where a large tensor is not overtaken."""
        async with (
            self._lines.setdefault(RequestContext.current().caller, asyncio.Lock()),
            self._turn,
        ):
            while self._pinned_bytes and self._pinned_bytes + size_bytes > self._budget_bytes:
                self._freed.clear()
                await self._freed.wait()
            self._pinned_bytes += size_bytes
