"""Tensors by reference: safetensors in a hash of parts, so that no one value stalls Redis."""

import asyncio
import contextlib
import uuid
from collections import Counter
from collections.abc import AsyncIterator, Collection
from typing import Any, NoReturn
from weakref import WeakValueDictionary

import safetensors.numpy
from numpy.typing import NDArray
from redis.exceptions import OutOfMemoryError, ResponseError

from voxfleet_shared.bus import keys
from voxfleet_shared.bus.connection import FULL, Bus
from voxfleet_shared.config import BusConfig
from voxfleet_shared.errors import TensorMissingError, UnavailableError
from voxfleet_shared.telemetry.errand import Errand

Tensors = dict[str, NDArray[Any]]

PART_BYTES = 4 << 20
_UNCLAIMED_TTL_MS = 30_000
"""A task that reads a tensor extends this, so only one that nobody wants expires so soon."""
_MB = 1 << 20


class _FullError(UnavailableError):
    """The cache is emptied once to make room; after that the caller is told."""


class TensorStore:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._large_copy = asyncio.Lock()

    async def put(self, name: str, tensors: Tensors) -> None:
        """Each is copied to be sent, so the large go one at a time."""
        is_large = sum(each.nbytes for each in tensors.values()) > 4 * PART_BYTES
        async with self._large_copy if is_large else contextlib.nullcontext():
            await self._put(name, memoryview(safetensors.numpy.save(tensors)))

    async def _put(self, name: str, data: memoryview) -> None:
        try:
            await self._bus.persist(lambda: self._write(keys.tensor(name), data))
        except _FullError:
            await self._bus.persist(self._bus.drop_cache)
            await self._bus.persist(lambda: self._write(keys.tensor(name), data))

    async def _write(self, key: str, data: memoryview) -> None:
        # Several parts are written aside and renamed, so that a reader sees all of them or none.
        starts = range(0, len(data), PART_BYTES)
        draft = key if len(starts) == 1 else keys.tensor(f"draft:{uuid.uuid4().hex}")
        pipeline = self._bus.bulk.pipeline(transaction=False)
        for index, start in enumerate(starts):
            part = data[start : start + PART_BYTES]
            pipeline.hset(draft, mapping={str(index): part, "size": len(data)})
            pipeline.pexpire(draft, _UNCLAIMED_TTL_MS)
        try:
            await pipeline.execute()
        except OutOfMemoryError:
            await self._bus.bulk.delete(draft)
            raise _FullError(FULL) from None
        if draft != key:
            with contextlib.suppress(ResponseError):  # Redis restarted; the reader will say so.
                await self._bus.bulk.rename(draft, key)

    async def get(self, name: str) -> Tensors:
        key = keys.tensor(name)

        async def read() -> bytes:
            head: Any = await self._bus.bulk.hmget(key, ["size", "0"])
            size, parts = int(head[0] or 0), head[1:]
            while parts[-1] and len(parts) * PART_BYTES < size:
                parts.append(await self._bus.bulk.hget(key, str(len(parts))))
            if not parts[-1]:
                raise TensorMissingError(f"Tensor {name} is not in Redis.")
            return b"".join(parts)

        return safetensors.numpy.load(await self._bus.persist(read))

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
        async with self._lines.setdefault(Errand.current().caller, asyncio.Lock()), self._turn:
            while self._pinned_bytes and self._pinned_bytes + size_bytes > self._budget_bytes:
                self._freed.clear()
                await self._freed.wait()
            self._pinned_bytes += size_bytes
