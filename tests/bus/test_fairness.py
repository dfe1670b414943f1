import asyncio

import pytest

from tests.support.stubs import LEASE_S, STAGE, send, texts
from voxfleet_shared.bus.consumer import Consumer
from voxfleet_shared.bus.tensors import TensorBudget
from voxfleet_shared.concurrency import cancel_all
from voxfleet_shared.config import BusConfig
from voxfleet_shared.messages import Priority
from voxfleet_shared.telemetry.context import RequestContext


async def test_callers_take_turns_and_each_keeps_its_own_order(bus, dispatcher, queued):
    calls, worker = [], Consumer(bus, STAGE, lease_s=60)

    async def arrive(*names):
        for name in names:
            with RequestContext(caller=name[0]).running():
                calls.append(send(dispatcher, name))
            await queued(len(calls))

    await arrive(*(f"a{number}" for number in range(14)))
    assert texts(await worker.claim(2)) == ["a0", "a1"]
    await arrive("b0", "b1", "c0")
    assert texts(await worker.claim(6)) == ["a2", "b0", "c0", "a3", "b1", "a4"]
    await arrive("b2")  # It has saved up no turns by being away.
    assert texts(await worker.claim(99)) == ["a5", "b2", *(f"a{n}" for n in range(6, 14))]
    await cancel_all(calls)


async def test_a_callers_backlog_is_not_ahead_of_another_in_the_wait_for_the_tensor_budget(bus):
    budget, served = TensorBudget(bus, BusConfig(pinned_mb=1)), []

    async def pin(caller):
        with RequestContext(caller=caller).running():
            async with budget.pin([], 1 << 20):
                served.append(caller)
                await asyncio.sleep(0)

    await asyncio.gather(*map(pin, "aaaaaaab"))
    assert served.index("b") <= 2


@pytest.mark.parametrize("lane", [tuple(Priority), [Priority.LIVE]])
async def test_a_dead_workers_task_goes_before_all_new_ones(bus, dispatcher, queued, lane):
    calls = [send(dispatcher, "lapsed", Priority.BACKGROUND)]
    await queued(1)
    await Consumer(bus, STAGE, LEASE_S).claim(1)
    calls.append(send(dispatcher, "new", Priority.LIVE))
    await queued(2)
    await asyncio.sleep(LEASE_S * 1.2)
    assert texts(await Consumer(bus, STAGE, LEASE_S).claim(1, lane)) == ["lapsed"]
    await cancel_all(calls)


async def test_a_cancelled_task_costs_its_caller_no_turn(bus, dispatcher, queued):
    calls = [send(dispatcher, "other") for _ in range(6)]
    await queued(6)
    with RequestContext(caller="me").running():
        cancelled = [send(dispatcher, "cancelled") for _ in range(5)]
        await queued(11)
        await cancel_all(cancelled)
        await queued(6)
        calls.append(send(dispatcher, "mine"))
    await queued(7)
    assert texts(await Consumer(bus, STAGE, 60).claim(2)) == ["other", "mine"]
    await cancel_all(calls)


async def test_a_flood_of_live_work_leaves_each_lower_priority_a_share(bus, dispatcher, queued):
    calls = [send(dispatcher, each, each) for each in Priority for _ in range(20)]
    await queued(60)
    worker = Consumer(bus, STAGE, 60)
    served = [text for _ in range(20) for text in texts(await worker.claim(1))]
    assert all(served.count(each) >= 2 for each in Priority)
    await cancel_all(calls)
