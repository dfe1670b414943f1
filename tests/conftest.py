import contextlib
import functools
import gc
import re
import signal

import pytest
from hypothesis import HealthCheck, settings

from tests.support.campplus import campplus_folder
from tests.support.processes import serve
from tests.support.redis import RedisServer
from tests.support.voices import steady_hub_cache
from voxfleet_services.provisioning.sources import locate
from voxfleet_services.runtime.cpu import tune_process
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

tune_process()  # Models that run inside the tests share the cores too.

# A shell's background job ignores SIGINT, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

_FIRST_GROUPS = (
    "default-fleet",
    "chat",
    "fleet",
    "jobs",
    "realtime",
    "access",
    "bus",
    "cosyvoice2",
)
"""The slowest, and those that mostly wait, so that no core idles at the end of a run."""


def _group(item):
    """Tests that share a fleet or loaded models run in one process, so that it starts them once."""
    uses_default_fleet = "fleet" in item.fixturenames and not hasattr(item.module, "fleet")
    return "default-fleet" if uses_default_fleet else item.path.parent.name


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if not config.getoption("loadgroup", False):
        return
    for item in items:
        item.add_marker(pytest.mark.xdist_group(_group(item)))
    rank = {name: place for place, name in enumerate(_FIRST_GROUPS)}
    items.sort(key=lambda item: rank.get(_group(item), len(rank)))


@functools.cache
def _names(path, marker):
    """Whether this file or its folder's conftest.py has the marker, or any file in this folder."""
    files = path.rglob("*.py") if path.is_dir() else [path, *path.parent.glob("conftest.py")]
    return any(f"mark.{marker}".encode() in file.read_bytes() for file in files)


def pytest_ignore_collect(collection_path, config):
    """`-m MARKER` would otherwise spend most of its start on importing tests that it drops."""
    marker = config.getoption("markexpr")
    is_tests = collection_path.is_dir() or collection_path.match("test_*.py")
    if marker.isidentifier() and is_tests and not _names(collection_path, marker):
        return True
    return None


def pytest_itemcollected(item):
    """`make test` collects everything, so it finds any test that its own suite would miss."""
    suites = re.findall(r"\w+", item.config.getoption("markexpr"))
    for mark in item.iter_markers():
        if mark.name in suites and not _names(item.path, mark.name):
            raise pytest.UsageError(f"{item.path} must name pytest.mark.{mark.name} itself")


def pytest_collection():
    gc.disable()  # Importing PyTorch and transformers makes many objects, and little garbage.


def pytest_collection_finish():
    gc.freeze()
    gc.enable()


collect_ignore = ["clients"]  # They have an environment of their own: make test-clients.


def pytest_addoption(parser):
    parser.addoption("--parakeet", action="store_true", help="keep Parakeet in the default fleet")


@pytest.fixture(scope="session")
def default_models(request):
    """The default profile's. Parakeet takes over a minute to fetch and export, so most lack it.

    Only some hubs serve Kokoro's voices, so the tests that need it choose its source. The same
    goes for the turn model and for CAM++. All are loaded at the start, so that no test depends on
    the order.
    """
    models = load_settings(profile="cpu").models
    del models["kokoro"], models["turn"]
    models["speaker"] = models["speaker"].model_copy(update={"source": [campplus_folder()]})
    has_accuracy_tests = any(item.get_closest_marker("accuracy") for item in request.session.items)
    if not (has_accuracy_tests or request.config.getoption("parakeet")):
        del models["parakeet"]
    return {name: model.at_start() for name, model in models.items()}


@pytest.fixture(scope="session")
def steady_voices(tmp_path_factory, default_models):
    """The environment in which a fleet's Piper says a text the same way every time."""
    cache = steady_hub_cache(tmp_path_factory.mktemp("hub"), default_models.values())
    return {"HF_HUB_CACHE": str(cache)}


@pytest.fixture(scope="session")
def fleet(tmp_path_factory, default_models, steady_voices):
    """`voxfleet serve` with `default_models`, for tests that leave it as they found it."""
    # Tests run in parallel, and thread pools that contend for a core run several times slower.
    models = {
        name: model.model_dump(mode="json", exclude_defaults=True) | {"threads": 1}
        for name, model in default_models.items()
    }
    folder = tmp_path_factory.mktemp("fleet")
    config = {"models": models, "wyoming_port": 0}
    with serve(folder, config, seconds=500, **steady_voices) as running:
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
