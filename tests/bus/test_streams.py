import asyncio
import contextlib
import threading

import pytest
from pydantic import TypeAdapter

from tests.support.stubs import LEASE_S, STAGE, TextTask, UppercaseHandler, send, worker_loop
from voxfleet_shared.bus.consumer import Consumer
from voxfleet_shared.concurrency import ReadAhead, background_tasks
from voxfleet_shared.config import BusConfig
from voxfleet_shared.errors import StreamBrokenError
from voxfleet_shared.messages import Priority


@pytest.fixture
async def stream(bus, dispatcher, queued):
    """The deltas of a task, and the worker and claim that hold it."""
    deltas = dispatcher.stream(STAGE, TextTask(text=""), TypeAdapter(TextTask), Priority.REQUEST)
    async with contextlib.aclosing(ReadAhead(deltas)) as ahead:
        await queued(1)
        worker = Consumer(bus, STAGE, LEASE_S)
        [claim] = await worker.claim(1)
        yield ahead, worker, claim


async def test_a_delta_that_was_sent_twice_arrives_once(stream):
    deltas, worker, claim = stream
    await worker.send_delta(claim, TextTask(text="a"))
    claim.deltas_sent -= 1  # As when Redis's answer is lost, and the call is repeated.
    await worker.send_delta(claim, TextTask(text="a"))
    await worker.send_delta(claim, TextTask(text="b"))
    await worker.finish(claim, TextTask(text="c"))
    assert [delta.text async for delta in deltas] == ["a", "b", "c"]


async def test_a_takeover_breaks_the_stream_and_silences_the_first_worker(bus, stream):
    deltas, worker, claim = stream
    await worker.send_delta(claim, TextTask(text="a"))
    await asyncio.sleep(LEASE_S * 1.2)
    second = Consumer(bus, STAGE, LEASE_S)
    [taken] = await second.claim(1)
    await worker.send_delta(claim, TextTask(text="stale"))
    assert not claim.is_active
    await second.send_delta(taken, TextTask(text="a again"))
    reader = aiter(deltas)
    assert (await anext(reader)).text == "a"
    with pytest.raises(StreamBrokenError):
        await anext(reader)


async def test_a_worker_learns_of_a_cancellation_from_its_next_delta(stream, queued):
    deltas, worker, claim = stream
    await deltas.aclose()
    await queued(0)
    await worker.send_delta(claim, TextTask(text="a"))
    assert not claim.is_active


async def test_long_work_with_heartbeats_is_not_a_hang(bus, dispatcher):
    heartbeat = threading.Event()

    async def slow_work(_):
        for _ in range(12):
            await asyncio.sleep(0.05)
            heartbeat.set()

    config = BusConfig(lease_s=LEASE_S, task_deadline_s=0.2)
    loop = worker_loop(bus, UppercaseHandler(slow_work), config=config, heartbeat=heartbeat)
    async with background_tasks(loop.run(asyncio.Event())):
        assert (await send(dispatcher, "slow")).text == "SLOW"
