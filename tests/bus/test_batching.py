"""A decoder lets a batch grow while the encoder has a backlog, and jobs do not delay calls."""

import asyncio

import pytest

from tests.support.stubs import STAGE, TextTask, send, texts
from voxfleet_shared.bus.consumer import Consumer
from voxfleet_shared.bus.keys import ModelStage
from voxfleet_shared.concurrency import cancel_all
from voxfleet_shared.messages import Priority, Role


@pytest.fixture
async def backlog(dispatcher, queued):
    encoder = ModelStage(STAGE.model, Role.ENCODER)
    calls = [dispatcher.run(encoder, TextTask(text=""), None, each) for each in Priority]
    calls = [*map(asyncio.create_task, calls), send(dispatcher, "first")]
    await queued(4)
    yield calls
    await cancel_all(calls)


def decoder(bus, lease_s=60):
    consumer = Consumer(bus, STAGE, lease_s)
    consumer.defer_partial_batches(Role.ENCODER)
    return consumer


async def test_a_batch_waits_until_it_is_full(bus, dispatcher, queued, backlog):
    assert await decoder(bus).claim(2) == []
    backlog.append(send(dispatcher, "second"))
    await queued(5)
    assert texts(await decoder(bus).claim(2)) == ["first", "second"]


async def test_a_batch_waits_until_the_backlog_has_gone(bus, queued, backlog):
    await cancel_all(backlog[1:2])
    await queued(3)
    assert texts(await decoder(bus).claim(2)) == ["first"]


async def test_a_batch_waits_no_longer_than_a_lease(bus, backlog):
    await asyncio.sleep(0.15)
    assert texts(await decoder(bus, lease_s=0.1).claim(2)) == ["first"]


async def test_no_job_overtakes_a_waiting_batch(bus, dispatcher, queued, backlog):
    backlog += [send(dispatcher, "job", Priority.BACKGROUND) for _ in range(2)]
    await queued(6)
    assert await decoder(bus).claim(2) == []


async def test_a_live_task_never_waits_for_a_batch(bus, dispatcher, queued, backlog):
    backlog.append(send(dispatcher, "live", Priority.LIVE))
    await queued(5)
    assert texts(await decoder(bus).claim(4, [Priority.LIVE])) == ["live"]


async def test_beside_a_call_a_vocoder_takes_a_jobs_tasks_one_at_a_time(bus, dispatcher, queued):
    calls = [send(dispatcher, "job", Priority.BACKGROUND) for _ in range(4)]
    calls += [send(dispatcher, "live", Priority.LIVE) for _ in range(2)]
    await queued(6)
    consumer = Consumer(bus, STAGE, 60)
    consumer.isolates_jobs = consumer.calls_are_open = True
    assert [texts(await consumer.claim(8)) for _ in range(2)] == [["live"] * 2, ["job"]]
    consumer.calls_are_open = False
    assert texts(await consumer.claim(8)) == ["job"] * 3
    await cancel_all(calls)
