import contextlib

import pytest
from hypothesis import HealthCheck, settings

from harness.processes import serve
from tests.support.redis import RedisServer
from tests.support.voices import steady_hub_cache
from voxfleet_services.sources import locate
from voxfleet_shared.bus.connection import Bus
from voxfleet_shared.config import ModelConfig, Settings
from voxfleet_shared.config_loading import load_settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

collect_ignore = ["clients"]  # They have an environment of their own: make test-clients.


@pytest.fixture(scope="session")
def steady_voices(tmp_path_factory):
    """The environment in which a fleet's Piper says a line the same way every time."""
    models = load_settings(profile="cpu").models.values()
    return {"HF_HUB_CACHE": str(steady_hub_cache(tmp_path_factory.mktemp("hub"), models))}


@pytest.fixture(scope="session")
def fleet(tmp_path_factory, steady_voices):
    """`voxfleet serve` with the default profile, for tests that leave it as they found it."""
    with serve(tmp_path_factory.mktemp("fleet"), **steady_voices) as running:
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
