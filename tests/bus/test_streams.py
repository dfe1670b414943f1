import asyncio
import contextlib
import threading

import pytest
from pydantic import TypeAdapter

from tests.support.stand_ins import LEASE_S, STAGE, Note, Shouter, send, worker_loop
from voxfleet_shared.bus.consumer import Consumer
from voxfleet_shared.concurrency import ReadAhead, in_background
from voxfleet_shared.config import BusConfig
from voxfleet_shared.errors import StreamBrokenError
from voxfleet_shared.messages import Priority


@pytest.fixture
async def stream(bus, dispatcher, queued):
    """The pieces of a task, and the worker and claim that hold it."""
    pieces = dispatcher.stream(STAGE, Note(text=""), TypeAdapter(Note), Priority.REQUEST)
    async with contextlib.aclosing(ReadAhead(pieces)) as ahead:
        await queued(1)
        worker = Consumer(bus, STAGE, LEASE_S)
        [claim] = await worker.claim(1)
        yield ahead, worker, claim


async def test_a_piece_that_was_sent_twice_arrives_once(stream):
    pieces, worker, claim = stream
    await worker.release(claim, Note(text="a"))
    claim.pieces -= 1  # As when Redis's answer is lost, and the call is repeated.
    await worker.release(claim, Note(text="a"))
    await worker.release(claim, Note(text="b"))
    await worker.finish(claim, Note(text="c"))
    assert [piece.text async for piece in pieces] == ["a", "b", "c"]


async def test_a_takeover_breaks_the_stream_and_silences_the_first_worker(bus, stream):
    pieces, worker, claim = stream
    await worker.release(claim, Note(text="a"))
    await asyncio.sleep(LEASE_S * 1.2)
    second = Consumer(bus, STAGE, LEASE_S)
    [taken] = await second.claim(1)
    await worker.release(claim, Note(text="stale"))
    assert not claim.wanted
    await second.release(taken, Note(text="a again"))
    reader = aiter(pieces)
    assert (await anext(reader)).text == "a"
    with pytest.raises(StreamBrokenError):
        await anext(reader)


async def test_a_worker_learns_of_a_cancellation_from_its_next_piece(stream, queued):
    pieces, worker, claim = stream
    await pieces.aclose()
    await queued(0)
    await worker.release(claim, Note(text="a"))
    assert not claim.wanted


async def test_long_work_that_gets_on_is_no_hang(bus, dispatcher):
    pulse = threading.Event()

    async def plod(_):
        for _ in range(12):
            await asyncio.sleep(0.05)
            pulse.set()

    config = BusConfig(lease_s=LEASE_S, task_deadline_s=0.2)
    loop = worker_loop(bus, Shouter(plod), config=config, pulse=pulse)
    async with in_background(loop.run(asyncio.Event())):
        assert (await send(dispatcher, "slow")).text == "SLOW"
