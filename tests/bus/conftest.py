import asyncio

import pytest

from tests.support.stubs import CONFIG, until
from voxfleet_shared.bus.dispatcher import Dispatcher
from voxfleet_shared.bus.registry import WorkerRegistry
from voxfleet_shared.concurrency import cancel_all


@pytest.fixture
async def dispatcher(bus, redis_server):
    """Afterwards, no task, queue or reply may be left in Redis."""
    dispatcher = Dispatcher(bus, WorkerRegistry(bus, CONFIG), worker_wait_s=60)
    reader = asyncio.create_task(dispatcher.read_replies())
    yield dispatcher
    await cancel_all([reader])
    await dispatcher.aclose()
    await until(lambda: not redis_server.client.keys())


@pytest.fixture
def queued(redis_server):
    """Waits until so many tasks exist."""
    return lambda count: until(lambda: len(redis_server.client.keys("voxfleet:task:*")) == count)
