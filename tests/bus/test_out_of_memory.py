import asyncio

import numpy as np
import pytest
import torch

from tests.support.stubs import UppercaseHandler, running_worker, send, worker_loop
from voxfleet_services.worker.loop import is_out_of_memory
from voxfleet_shared.errors import ModelLostError, TaskFailedError


async def exhaust(_):
    raise MemoryError


@pytest.mark.parametrize("allocate", [bytearray, np.empty, torch.empty])
def test_each_runtimes_out_of_memory_error_is_recognised(allocate):
    with pytest.raises((MemoryError, RuntimeError)) as caught:
        allocate(1 << 55)
    assert is_out_of_memory(caught.value)


def test_other_errors_are_not_mistaken_for_it():
    assert not is_out_of_memory(RuntimeError("shapes cannot be multiplied"))
    assert not is_out_of_memory(ValueError("cannot read 'I am out of memory'"))


async def test_a_task_survives_a_transient_out_of_memory_error(bus, dispatcher):
    async def once(batch):
        if len(handler.batches) == 1:
            await exhaust(batch)

    async with running_worker(bus, handler := UppercaseHandler(once)):
        assert (await send(dispatcher, "task")).text == "TASK"


async def test_a_worker_that_stays_out_of_memory_exits_and_a_new_one_finishes(bus, dispatcher):
    call = send(dispatcher, "task")
    with pytest.raises(ModelLostError, match="out of memory"):
        await worker_loop(bus, UppercaseHandler(exhaust)).run(asyncio.Event())
    async with running_worker(bus, UppercaseHandler()):
        assert (await call).text == "TASK"


async def test_an_input_that_fits_nowhere_fails_in_the_end(bus, dispatcher):
    call = send(dispatcher, "task")
    for _ in range(2):
        with pytest.raises(ModelLostError):
            await worker_loop(bus, UppercaseHandler(exhaust)).run(asyncio.Event())
    async with running_worker(bus, UppercaseHandler(exhaust)):
        with pytest.raises(TaskFailedError, match="exhausted"):
            await call
