import asyncio
import os
import queue
import sys
import threading

import pytest

from tests.support.stubs import (
    CONFIG,
    LEASE_S,
    STAGE,
    UppercaseHandler,
    running_worker,
    send,
    texts,
    until,
    worker_loop,
)
from voxfleet_services.runtime import Runtime
from voxfleet_services.runtime.cpu import LOW_PRIORITY
from voxfleet_services.runtime.watchdog import Heartbeat, Watchdog
from voxfleet_services.worker.loop import WorkerLoop
from voxfleet_shared.bus import keys
from voxfleet_shared.bus.consumer import Consumer
from voxfleet_shared.bus.registry import announce_call_forever
from voxfleet_shared.concurrency import background_tasks
from voxfleet_shared.config import BusConfig
from voxfleet_shared.errors import InvalidRequestError, ModelLostError, TaskFailedError
from voxfleet_shared.messages import Priority


async def test_a_lone_task_starts_at_once_and_the_rest_form_batches(bus, dispatcher, queued):
    release = asyncio.Event()
    async with running_worker(bus, UppercaseHandler(lambda _: release.wait())) as handler:
        calls = [send(dispatcher, "first")]
        await until(lambda: handler.batches)
        calls += [send(dispatcher, f"n{number}") for number in range(6)]
        await queued(7)
        release.set()
        replies = await asyncio.gather(*calls)
    assert [note.text for note in replies] == ["FIRST", *(f"N{number}" for number in range(6))]
    assert [len(batch) for batch in handler.batches] == [1, 4, 2]


async def test_a_handler_may_run_several_batches_at_once(bus, dispatcher):
    together = asyncio.Barrier(3)
    async with running_worker(
        bus, UppercaseHandler(lambda _: together.wait(), batch_size=1, concurrency=3)
    ):
        replies = await asyncio.gather(*(send(dispatcher, text) for text in "abcdef"))
    assert [note.text for note in replies] == list("ABCDEF")


async def test_a_live_task_does_not_wait_for_a_file_that_has_begun(bus, dispatcher):
    release = asyncio.Event()

    async def slow_with_files(batch):
        if texts(batch) != ["live"]:
            await release.wait()

    async with background_tasks(announce_call_forever(bus, 30)):
        consumer = Consumer(bus, STAGE, LEASE_S)
        handler = UppercaseHandler(slow_with_files, batch_size=1)
        loop = WorkerLoop(consumer, handler, CONFIG, threading.Event())
        async with background_tasks(loop.run(asyncio.Event())):
            await until(lambda: consumer.calls_are_open)
            files = [send(dispatcher, "file"), send(dispatcher, "file")]
            await until(lambda: handler.batches)
            assert (await send(dispatcher, "live", Priority.LIVE)).text == "LIVE"
            assert handler.batches == [["file"], ["live"]]
            release.set()
            await asyncio.gather(*files)
    await bus.control.delete(keys.CALLS)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux gives a thread its own priority")
async def test_files_compute_at_a_low_priority_only_while_a_call_is_open(bus, dispatcher):
    runtime, seen = Runtime(), []

    def niceness():
        return os.getpriority(os.PRIO_PROCESS, threading.get_native_id())

    async def look(_):
        seen.append(await runtime.compute(niceness))

    consumer = Consumer(bus, STAGE, LEASE_S)
    loop = WorkerLoop(consumer, UppercaseHandler(look), CONFIG, threading.Event())
    async with background_tasks(loop.run(asyncio.Event())):
        async with background_tasks(announce_call_forever(bus, 30)):
            await until(lambda: consumer.calls_are_open)
            await send(dispatcher, "live", Priority.LIVE)
            await send(dispatcher, "file")
        await bus.control.delete(keys.CALLS)
        await until(lambda: not consumer.calls_are_open)
        await send(dispatcher, "live", Priority.LIVE)
        await send(dispatcher, "file")
    assert seen == [niceness(), max(niceness(), 10), niceness(), niceness()]


async def test_an_error_fails_only_the_task_that_caused_it(bus, dispatcher, queued):
    async def picky(batch):
        if "bug" in texts(batch):
            raise ZeroDivisionError
        if "invalid" in texts(batch):
            raise InvalidRequestError("Too long.", param="prompt")

    good, bug, invalid = (send(dispatcher, text) for text in ("good", "bug", "invalid"))
    await queued(3)
    async with running_worker(bus, UppercaseHandler(picky)):
        assert (await good).text == "GOOD"
        with pytest.raises(TaskFailedError, match="ZeroDivisionError"):
            await bug
        with pytest.raises(InvalidRequestError, match="Too long") as caught:
            await invalid
    assert caught.value.param == "prompt"


async def test_work_longer_than_a_lease_runs_once(bus, dispatcher):
    config = BusConfig(lease_s=5)  # Longer than a busy machine keeps a process waiting.
    handler = UppercaseHandler(lambda _: asyncio.sleep(config.lease_s * 1.5))
    async with (
        running_worker(bus, handler, config=config),
        running_worker(bus, handler, config=config),
    ):
        assert (await send(dispatcher, "slow")).text == "SLOW"
    assert handler.batches == [["slow"]]


async def test_a_hung_worker_gives_up_and_another_finishes(bus, dispatcher):
    config = BusConfig(lease_s=LEASE_S, task_deadline_s=0.2)
    call = send(dispatcher, "task")
    with pytest.raises(ModelLostError):
        await worker_loop(bus, UppercaseHandler(lambda _: asyncio.Future()), config=config).run(
            asyncio.Event()
        )
    async with running_worker(bus, UppercaseHandler()):
        assert (await call).text == "TASK"


async def test_refusals_do_not_hide_a_hung_engine():
    watchdog = Watchdog(Heartbeat())

    async def refused():
        with watchdog.batch():
            watchdog.answered(by_model=False)

    with watchdog.batch():
        for seconds in (1, 2, 3):
            await asyncio.create_task(refused())
            assert watchdog.tick(1) == seconds


@pytest.mark.parametrize("deprioritised", [False, True])
async def test_only_a_computations_own_steps_count_as_its_heartbeats(deprioritised):
    runtime, orders, done = Runtime(heartbeat=Heartbeat()), queue.Queue(), queue.Queue()
    watchdog = Watchdog(runtime.heartbeat)

    def work():
        while orders.get():
            done.put(runtime.heartbeat.set())

    async def step():
        orders.put(True)
        await asyncio.to_thread(done.get)

    LOW_PRIORITY.set(deprioritised)
    with watchdog.batch():
        running = asyncio.create_task(runtime.compute(work))
        try:
            await step()
            for seconds in (1, 2, 3):
                runtime.heartbeat.set()  # As the other lane would.
                assert watchdog.tick(1) == seconds
            await step()
            assert watchdog.tick(1) == 1
        finally:
            orders.put(False)
            await running
    assert watchdog.tick(1) == 0


async def test_a_worker_whose_model_has_broken_gives_up_without_failing_tasks(bus, dispatcher):
    async def fail(*_):
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    broken, call = UppercaseHandler(fail), send(dispatcher, "task")
    broken.check = fail
    with pytest.raises(ModelLostError, match="has broken"):
        await worker_loop(bus, broken).run(asyncio.Event())
    async with running_worker(bus, UppercaseHandler()):
        assert (await call).text == "TASK"


async def test_a_stopping_worker_finishes_what_it_holds(bus, dispatcher):
    stop = asyncio.Event()

    async def stop_midway(_):
        stop.set()
        await asyncio.sleep(0.1)

    call = send(dispatcher, "task")
    await worker_loop(bus, UppercaseHandler(stop_midway)).run(stop)
    assert (await call).text == "TASK"
