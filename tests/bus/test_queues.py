import asyncio

import pytest
from pydantic import TypeAdapter

from tests.support.stubs import (
    CONFIG,
    STAGE,
    TextTask,
    UppercaseHandler,
    running_worker,
    send,
    texts,
)
from voxfleet_shared.bus import consumer as consumer_module
from voxfleet_shared.bus.consumer import Consumer
from voxfleet_shared.bus.dispatcher import Dispatcher
from voxfleet_shared.bus.registry import WorkerRegistry
from voxfleet_shared.concurrency import cancel_all
from voxfleet_shared.errors import TaskFailedError, UnavailableError
from voxfleet_shared.messages import Priority

LEASE_S = 0.05
"""These workers are driven by hand, and no test needs one of their leases to last."""


def consumer(bus):
    return Consumer(bus, STAGE, LEASE_S)


async def lapse():
    await asyncio.sleep(LEASE_S * 1.2)


async def test_live_work_goes_first_and_a_worker_takes_only_its_limit(bus, dispatcher, queued):
    calls = [send(dispatcher, priority, priority) for priority in reversed(Priority)]
    await queued(3)
    worker = consumer(bus)
    assert texts(await worker.claim(2)) == ["live", "request"]
    depths = {d.priority: (d.waiting, d.running) for d in await dispatcher.depths([STAGE])}
    assert depths == {"live": (0, 1), "request": (0, 1), "background": (1, 0)}
    assert texts(await worker.claim(2)) == ["background"]
    await cancel_all(calls)


async def test_background_work_is_not_starved(bus, dispatcher, queued, monkeypatch):
    monkeypatch.setattr(consumer_module, "STARVATION_S", 0.1)
    calls = [send(dispatcher, "live", Priority.LIVE) for _ in range(5)]
    calls.append(send(dispatcher, "background", Priority.BACKGROUND))
    worker = Consumer(bus, STAGE, lease_s=60)
    await queued(6)
    await asyncio.sleep(0.1)
    assert "background" in texts([*await worker.claim(1), *await worker.claim(1)])
    await cancel_all(calls)


async def test_a_dead_workers_task_moves_and_its_late_reply_is_ignored(bus, dispatcher, queued):
    call = send(dispatcher, "task")
    await queued(1)
    stale, fresh = consumer(bus), consumer(bus)
    [first] = await stale.claim(1)
    await lapse()
    [second] = await fresh.claim(1)
    await stale.renew()
    assert (first.is_active, second.is_active) == (False, True)
    await stale.finish(first, TextTask(text="stale"))
    await fresh.finish(second, TextTask(text="fresh"))
    assert (await call).text == "fresh"


async def test_a_renewed_lease_is_kept(bus, dispatcher, queued):
    call = send(dispatcher, "task")
    await queued(1)
    holder, other = Consumer(bus, STAGE, 1), Consumer(bus, STAGE, 1)
    await holder.claim(1)
    for _ in range(15):
        await asyncio.sleep(0.1)
        await holder.renew()
        assert await other.claim(1) == []
    await cancel_all([call])


async def test_a_poison_task_fails_alone(bus, dispatcher, queued):
    calls = {text: send(dispatcher, text) for text in ("before", "poison", "after")}
    await queued(3)
    crashes = []
    while not all(call.done() for call in calls.values()):
        worker = consumer(bus)
        batch = await worker.claim(3)
        if "poison" in texts(batch):
            crashes.append(len(batch))
            await lapse()
            continue
        for claim in batch:
            await worker.finish(claim, TextTask(text="done"))
    assert crashes == [3, 3, 1, 1]
    assert calls["before"].result().text == calls["after"].result().text == "done"
    with pytest.raises(TaskFailedError, match="crashed, hung or exhausted the model decoder"):
        calls["poison"].result()


async def test_workers_that_were_only_asleep_fail_nothing(bus, dispatcher, queued):
    call = send(dispatcher, "task")
    await queued(1)
    holder = consumer(bus)
    await holder.claim(1)
    for _ in range(6):
        await lapse()
        sleeper, holder = holder, consumer(bus)
        [claim] = await holder.claim(1)
        await sleeper.renew()
    await holder.finish(claim, TextTask(text="done"))
    assert (await call).text == "done"


async def test_a_worker_does_not_take_over_from_itself(bus, dispatcher, queued):
    call = send(dispatcher, "task")
    await queued(1)
    worker = consumer(bus)
    await worker.claim(1)
    await lapse()
    assert await worker.claim(1) == []
    await cancel_all([call])


async def test_cancellation_reaches_queued_and_running_work(bus, dispatcher, queued):
    calls = [send(dispatcher, "one"), send(dispatcher, "two")]
    await queued(2)
    worker = consumer(bus)
    [running] = await worker.claim(1)
    await cancel_all(calls)
    await queued(0)
    await worker.renew()
    assert not running.is_active
    assert await worker.claim(1) == []


async def test_tasks_survive_redis_restarting_empty(bus, dispatcher, queued, redis_server):
    release = asyncio.Event()
    async with running_worker(bus, UppercaseHandler(lambda _: release.wait(), batch_size=1)):
        calls = [send(dispatcher, text) for text in ("running", "waiting")]
        await queued(2)
        redis_server.kill()
        release.set()
        await asyncio.sleep(0.3)
        redis_server.start()
        assert [note.text for note in await asyncio.gather(*calls)] == ["RUNNING", "WAITING"]


async def test_a_request_waits_for_a_worker_only_until_its_deadline(bus, queued):
    impatient = Dispatcher(bus, WorkerRegistry(bus, CONFIG), worker_wait_s=0.1)
    with pytest.raises(UnavailableError, match="No model decoder worker came back"):
        await impatient.run(STAGE, TextTask(text=""), TypeAdapter(TextTask), Priority.REQUEST)
    await queued(0)


async def test_every_key_has_an_expiry(bus, dispatcher, queued, redis_server):
    calls = [send(dispatcher, "one"), send(dispatcher, "two")]
    await queued(2)
    await consumer(bus).claim(1)
    assert all(redis_server.client.ttl(key) > 0 for key in redis_server.client.scan_iter())
    await cancel_all(calls)


async def test_a_call_can_be_cancelled_at_any_moment(dispatcher, queued):
    for steps in range(60):
        call = send(dispatcher, "task")
        for _ in range(steps):
            await asyncio.sleep(0)
        call.cancel()
        await asyncio.wait([call], timeout=30)
        assert call.cancelled()
    await queued(0)
