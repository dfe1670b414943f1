import asyncio
import contextlib

import pytest

from tests.network.secure_redis import SecureRedis
from tests.support.stubs import until
from voxfleet_shared.bus.connection import Bus
from voxfleet_shared.errors import UnavailableError

pytestmark = pytest.mark.network

CONCURRENCY = 16


@pytest.fixture
def server(router, authority):
    host = router.add_host("redis")
    with contextlib.closing(SecureRedis(authority, host.address, 6379, prefix=host.prefix)) as it:
        it.start()
        yield it


@pytest.fixture
def host(router):
    host = router.add_host("client")
    with host.entered():
        yield host


async def test_no_dead_connection_or_stale_command_outlasts_a_partition(server, host):
    calls = 0

    async def hold_a_connection():
        nonlocal calls
        calls += 1
        await bus.bulk.xread({"voxfleet:nothing": 0}, block=100)

    async def burst():
        await asyncio.gather(*(bus.retry(hold_a_connection) for _ in range(CONCURRENCY)))

    async with contextlib.aclosing(Bus(server.url_for())) as bus:
        await bus.verify()
        await burst()
        assert len(host.connections()) > CONCURRENCY
        with host.blackholed():
            with pytest.raises(UnavailableError):
                await bus.retry(lambda: bus.control.set("voxfleet:stale", 1), timeout_s=0)
            await until(lambda: not host.connections())
        await burst()
    assert calls == 2 * CONCURRENCY
    assert not server.client.keys()
