import asyncio

import numpy as np
import pytest

from tests.support.stubs import STAGE, until
from voxfleet_shared.bus import keys
from voxfleet_shared.bus.tensors import PART_BYTES, TensorBudget, TensorStore
from voxfleet_shared.concurrency import cancel_all
from voxfleet_shared.config import MB, BusConfig
from voxfleet_shared.errors import TensorMissingError, UnavailableError
from voxfleet_shared.messages import EncodeTask, Priority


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


async def test_a_temporary_tensor_is_deleted_afterwards(bus, redis_server):
    store = TensorStore(bus)
    async with store.temporary({"x": np.ones(2)}) as name:
        assert stored(redis_server) == {name}
    await until(lambda: not stored(redis_server))
    with pytest.raises(TensorMissingError):
        await store.get(name)


async def test_the_cache_evicts_the_oldest_but_never_what_is_pinned(bus, redis_server):
    store, budget = TensorStore(bus), TensorBudget(bus, BusConfig(cache_mb=1))

    async def make(name):
        async with budget.pin([name], MB), budget.compute_lock(name) as cached:
            assert not cached
            await store.put(name, {"x": np.zeros(400_000, np.uint8)})
        await until(lambda: redis_server.client.zscore(keys.CACHE_ORDER, keys.tensor(name)))

    await make("a")
    async with budget.pin(["a"], MB), budget.compute_lock("a") as cached:
        assert cached
        for name in "bcd":
            await make(name)
        assert stored(redis_server) == {"a", "c", "d"}
    await until(lambda: stored(redis_server) == {"a", "d"})


async def test_work_waits_while_the_pins_fill_their_budget(bus):
    budget = TensorBudget(bus, BusConfig(pinned_mb=2))

    async def pin_oversized():
        async with budget.pin(["c"], 5 * MB):
            return True

    async with budget.pin(["a"], MB), budget.pin(["b"], MB):
        waiting = asyncio.create_task(pin_oversized())
        await asyncio.sleep(0.1)
        assert not waiting.done()
    assert await waiting


async def test_a_full_redis_gives_up_its_cache_and_then_says_so(bus, redis_server):
    store, budget = TensorStore(bus), TensorBudget(bus, BusConfig())
    async with budget.pin(["cached"], MB):
        await store.put("cached", {"x": np.zeros(40 * MB, np.uint8)})
    await until(lambda: redis_server.client.exists(keys.CACHE_ORDER))
    redis_server.client.config_set("maxmemory", 60 * MB)
    await store.put("needed", {"x": np.zeros(30 * MB, np.uint8)})
    with pytest.raises(UnavailableError, match="maxmemory"):
        await store.put("too much", {"x": np.zeros(40 * MB, np.uint8)})
    assert stored(redis_server) == {"needed"}


async def test_a_tensor_lives_long_only_while_a_task_reads_it(
    bus, dispatcher, queued, redis_server
):
    async with TensorStore(bus).temporary({"x": np.ones(2)}) as name:
        assert redis_server.client.ttl(keys.tensor(name)) <= 30
        task = EncodeTask(audio=name, embeddings="")
        call = asyncio.create_task(dispatcher.run(STAGE, task, None, Priority.REQUEST))
        await queued(1)
        assert redis_server.client.ttl(keys.tensor(name)) > 30
        await cancel_all([call])
