"""The real loader, registry and dispatcher, around a worker that loads slowly or fails."""

import asyncio
import contextlib
import random
from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from tests.support.stubs import (
    LEASE_S,
    STAGE,
    UppercaseHandler,
    running_worker,
    send,
    until,
    worker_status,
)
from voxfleet_services.provisioning.sources import describe_without_download, locate
from voxfleet_services.worker import loader
from voxfleet_shared.bus.dispatcher import Dispatcher
from voxfleet_shared.bus.registry import WorkerRegistry, announce
from voxfleet_shared.concurrency import background_tasks
from voxfleet_shared.config import Settings
from voxfleet_shared.errors import SetupError, UnavailableError

WORKER_WAIT_S = 0.5
# A remote model has no files to find, and nothing here connects to it.
MODEL = {"family": "remote", "source": "http://127.0.0.1:9/v1", "remote_model": "unused"}


@dataclass
class OnDemand:
    registry: WorkerRegistry
    dispatcher: Dispatcher
    load_s: float = 0
    unload_s: float = 0
    error: Exception | None = None
    loads: int = 0
    is_loaded: bool = False


@pytest.fixture
async def model(bus, redis_server):
    config = MODEL | {"load": "on-demand", "idle_s": 0.01}
    settings = Settings(
        models={"model": config}, redis_url=redis_server.url, bus={"lease_s": LEASE_S}
    )
    registry = WorkerRegistry(bus, settings.bus)
    model = OnDemand(registry, Dispatcher(bus, registry, WORKER_WAIT_S))

    @contextlib.asynccontextmanager
    async def load(settings, roles):
        model.loads += 1
        await asyncio.sleep(model.load_s)
        if model.error:
            raise model.error
        async with running_worker(bus, UppercaseHandler()):
            await announce(bus, worker_status(), LEASE_S)
            model.is_loaded = True
            yield
        model.is_loaded = False
        await asyncio.sleep(model.unload_s)

    card = describe_without_download(settings.models["model"], settings.cache_dir, [STAGE.role])
    own = loader.OnDemandLoader(settings, "model", [STAGE.role], card, asyncio.Event())
    async with background_tasks(
        own.run(load, asyncio.Event()), registry.refresh_forever(), model.dispatcher.read_replies()
    ):
        await until(registry.loaders)
        yield model


async def test_loading_does_not_count_against_the_wait_for_a_worker(model):
    assert model.loads == 0
    model.load_s = 1 + WORKER_WAIT_S
    assert (await send(model.dispatcher, "slow")).text == "SLOW"


async def test_no_task_is_lost_to_a_model_that_is_stopping(model):
    chance, model.unload_s = random.Random(0), 0.1
    for number in range(5):
        assert (await send(model.dispatcher, f"t{number}")).text == f"T{number}"
        if number % 2:
            await until(lambda: not model.is_loaded)
        else:  # Around the moment of the loader's decision.
            await asyncio.sleep(LEASE_S * chance.uniform(1, 1.5))
    assert model.loads >= 3


async def test_a_model_stays_loaded_while_it_is_in_use(model):
    with model.registry.demand.using("model"):
        await until(lambda: model.is_loaded)
        await asyncio.sleep(2 * LEASE_S)
        assert (model.is_loaded, model.loads) == (True, 1)
    await until(lambda: not model.is_loaded)


async def test_a_failed_load_fails_its_tasks_with_the_cause_and_is_tried_again(model):
    model.error = SetupError("the disk is full")
    with pytest.raises(UnavailableError, match="'model' could not be loaded: the disk is full"):
        await send(model.dispatcher, "first")
    model.error = None
    await until(lambda: model.registry.will_load(STAGE))
    assert (await send(model.dispatcher, "second")).text == "SECOND"


async def test_a_load_that_hangs_fails_its_tasks(model, monkeypatch):
    monkeypatch.setattr(loader, "_MAX_LOAD_S", 0.05)
    model.load_s = 3600
    with pytest.raises(UnavailableError, match=r"still loading after 0\.05 s"):
        await send(model.dispatcher, "first")


async def test_an_optional_model_that_could_not_be_had_is_tried_again(model, monkeypatch):
    def locate_in_an_outage(*arguments):
        monkeypatch.setattr(loader, "locate", locate)
        return SimpleNamespace(card=locate(*arguments).card.model_copy(update={"capabilities": ()}))

    monkeypatch.setattr(loader, "locate", locate_in_an_outage)
    monkeypatch.setattr(loader, "_ABSENT_RETRY_S", LEASE_S)
    with model.registry.demand.using("model"):
        await until(lambda: model.registry.loaders()[0].model_card.is_absent)
    await until(lambda: not model.registry.loaders()[0].model_card.is_absent)
    assert (await send(model.dispatcher, "back")).text == "BACK"
