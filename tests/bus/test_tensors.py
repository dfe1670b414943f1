import asyncio

import numpy as np
import pytest

from tests.support.stand_ins import until
from voxfleet_shared.bus import keys
from voxfleet_shared.bus.tensors import PART_BYTES, TensorBudget, TensorStore
from voxfleet_shared.config import BusConfig
from voxfleet_shared.errors import TensorMissingError

MB = 1 << 20


def stored(redis_server):
    return {key.rpartition(":")[2] for key in redis_server.client.keys(keys.tensor("*"))}


async def test_a_large_tensor_travels_in_parts(bus, redis_server):
    tensors = {"big": np.random.default_rng(0).random((2500, 1000), "f"), "small": np.arange(3)}
    await TensorStore(bus).put("name", tensors)
    found = await TensorStore(bus).get("name")
    assert all(np.array_equal(found[name], tensor) for name, tensor in tensors.items())
    key = keys.tensor("name")
    sizes = [redis_server.client.hstrlen(key, part) for part in redis_server.client.hkeys(key)]
    assert max(sizes) == PART_BYTES
    assert redis_server.client.ttl(key) > 0


async def test_a_lent_tensor_is_deleted_afterwards(bus, redis_server):
    store = TensorStore(bus)
    async with store.lend({"x": np.ones(2)}) as name:
        assert stored(redis_server) == {name}
    await until(lambda: not stored(redis_server))
    with pytest.raises(TensorMissingError):
        await store.get(name)


async def test_the_cache_evicts_the_oldest_but_never_what_is_pinned(bus, redis_server):
    store, budget = TensorStore(bus), TensorBudget(bus, BusConfig(cache_mb=1))

    async def make(name):
        async with budget.pin(name, MB) as cached:
            assert not cached
            await store.put(name, {"x": np.zeros(400_000, np.uint8)})
        await until(lambda: redis_server.client.zscore(keys.CACHE_ORDER, keys.tensor(name)))

    await make("a")
    async with budget.pin("a", MB) as cached:
        assert cached
        for name in "bcd":
            await make(name)
        assert stored(redis_server) == {"a", "c", "d"}
    await until(lambda: stored(redis_server) == {"a", "d"})


async def test_work_waits_while_the_pins_fill_their_budget(bus):
    budget = TensorBudget(bus, BusConfig(pinned_mb=2))

    async def pin_oversized():
        async with budget.pin("c", 5 * MB):
            return True

    async with budget.pin("a", MB), budget.pin("b", MB):
        waiting = asyncio.create_task(pin_oversized())
        await asyncio.sleep(0.1)
        assert not waiting.done()
    assert await waiting
