import contextlib

import pytest
from hypothesis import settings

from harness.processes import serve
from tests.support.redis import RedisServer
from voxfleet_services.sources import locate
from voxfleet_shared.bus.connection import Bus
from voxfleet_shared.config import ModelConfig, Settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def fleet(tmp_path_factory):
    """`voxfleet serve` with the default profile, for tests that leave it as they found it."""
    with serve(tmp_path_factory.mktemp("fleet")) as running:
        yield running


@pytest.fixture
def redis_server():
    with contextlib.closing(RedisServer()) as server:
        server.start()
        yield server


@pytest.fixture
async def bus(redis_server):
    async with contextlib.aclosing(Bus(redis_server.url)) as connection:
        yield connection


@pytest.fixture(scope="session")
def tiny():
    return locate(ModelConfig(source=["openai/whisper-tiny"]), Settings().cache_dir)
