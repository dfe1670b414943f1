"""Plans a fleet's processes, starts them in order, restarts them, and stops them in reverse."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Collection, Sequence
from dataclasses import dataclass

import httpx2
from pydantic import SecretStr

from voxfleet.control import make_private_folder
from voxfleet.supervisor.children import Child, process_group
from voxfleet.supervisor.processes import Processes, supervising
from voxfleet_shared.concurrency import background_tasks, cancel_all, gather_or_cancel, race
from voxfleet_shared.config import Settings
from voxfleet_shared.memory import release_memory_when_idle
from voxfleet_shared.messages import ModelCard, Role


@dataclass(frozen=True)
class FleetPlan:
    settings: Settings
    """With each model's family and one source filled in, so that all replicas agree."""
    cards: dict[str, ModelCard]
    """An on-demand model's may be provisional, and its source is chosen when it first loads."""


def make_plan(settings: Settings, running: Collection[str] = ()) -> FleetPlan:
    """Work out which workers the fleet needs, downloading and exporting its models on the way.

    The models in `running` count towards the checks, but get no card.
    """
    from voxfleet_services.provisioning import preflight
    from voxfleet_services.provisioning.sources import describe_without_download, locate
    from voxfleet_services.runtime.devices import choose_device

    # Before any download, which for a GPU's models is gigabytes.
    settings = preflight.preflight(settings, preflight.fleet_stages(settings))
    preflight.raise_if_failed(preflight.check_gpu_memory(settings))
    models, cards = dict(settings.models), {}
    for name, config in settings.models.items():
        if name in running:
            continue
        wanted = _wanted_roles(settings, name)
        if config.on_demand:
            cards[name] = describe_without_download(config, settings.cache_dir, wanted)
            continue
        model = locate(config, settings.cache_dir, wanted)
        models[name], cards[name] = model.pinned_config, model.card
        # Here it has the memory to itself, and a private fleet's quiet log does not hide it.
        model.export(wanted, choose_device(None))
    return FleetPlan(settings.model_copy(update={"models": models}), cards)


def _wanted_roles(settings: Settings, model: str) -> list[Role]:
    return [role for role in Role if settings.replica_count(model, role)]


class ModelTask:
    """Runs one generation of a model: its workers, or the loader that starts them on demand."""

    def __init__(
        self, processes: Processes, settings: Settings, name: str, card: ModelCard, preload: bool
    ) -> None:
        self.name, self.generation = name, settings.models[name].generation
        self.roles = card.roles
        self.loaded = asyncio.Event()
        """Set while its workers are running, once they are ready."""
        self._processes, self._settings, self._card = processes, settings, card
        self._preload = preload or not settings.models[name].on_demand
        self._announced, self._stop = asyncio.Event(), asyncio.Event()
        self.has_started = False
        self.task = asyncio.create_task(self._run())

    async def started(self) -> None:
        """Wait until it can take requests, or raise the reason why it cannot."""

        async def ready() -> None:
            await self._announced.wait()
            if self._preload:
                await self.loaded.wait()

        async def failure() -> None:
            await asyncio.shield(self.task)

        await race(ready(), failure())
        self.has_started = True

    async def stop(self) -> None:
        """Let its workers finish their batches. If it never started, they are killed."""
        self._stop.set()
        if not self.has_started:
            self.task.cancel()
        await asyncio.wait([self.task])

    async def _run(self) -> None:
        from voxfleet_services.worker.loader import OnDemandLoader

        name, settings = self.name, self._settings
        if settings.models[name].on_demand:
            roles = _wanted_roles(settings, name)
            loader = OnDemandLoader(settings, name, roles, self._card, self._announced)
            await loader.run(self._workers, self._stop, self._preload)
        else:
            self._announced.set()
            async with self._workers(settings, self._card.roles):
                await self._stop.wait()

    @contextlib.asynccontextmanager
    async def _workers(self, settings: Settings, roles: Sequence[Role]) -> AsyncIterator[None]:
        async with self._processes.workers(self.name, settings, roles):
            self.loaded.set()
            try:
                yield
            finally:
                self.loaded.clear()


class Fleet:
    def __init__(self, processes: Processes, settings: Settings, gateway: Child) -> None:
        self.folder, self.gateway = processes.folder, gateway
        self.settings = settings
        """As the gateway has them: from the plan, and with the URL of Redis."""
        self.models: dict[str, ModelTask] = {}
        """Those that new requests get."""
        self._processes = processes
        self._tasks: set[ModelTask] = set()
        """Also those that a reload is starting, or has replaced."""
        self._failure = asyncio.Future[None]()

    def start_model(
        self, settings: Settings, name: str, card: ModelCard, preload: bool = False
    ) -> ModelTask:
        """With `preload`, an on-demand model starts loaded."""

        def on_end(task: asyncio.Task[None]) -> None:
            self._tasks.discard(model)
            error = None if task.cancelled() else task.exception()
            if error and model.has_started and not self._failure.done():
                self._failure.set_exception(error)

        self._tasks.add(model := ModelTask(self._processes, settings, name, card, preload))
        model.task.add_done_callback(on_end)
        return model

    @contextlib.asynccontextmanager
    async def running_models(self) -> AsyncIterator[None]:
        """A block that ends normally lets the workers finish their work; any other kills them."""

        async def raise_any_failure() -> None:
            await self._failure

        try:
            async with background_tasks(raise_any_failure(), release_memory_when_idle()):
                yield
                await gather_or_cancel(model.stop() for model in list(self._tasks))
        finally:
            await cancel_all(model.task for model in self._tasks)


@contextlib.asynccontextmanager
async def running_fleet(
    plan: FleetPlan, listener: socket.socket, wyoming: socket.socket | None = None
) -> AsyncIterator[Fleet]:
    """The block starts when every worker has run its model once, but for those on demand."""
    # A command that finds a running fleet does without Redis's client.
    from voxfleet.supervisor.redis import private_redis, private_url
    from voxfleet_shared.bus.connection import Bus

    folder = make_private_folder()
    async with process_group(folder) as group, contextlib.AsyncExitStack() as stack:
        settings = plan.settings
        if not settings.redis_url:
            url = private_url(folder)
            settings = settings.model_copy(update={"redis_url": SecretStr(url)})
            bus = await stack.enter_async_context(contextlib.aclosing(Bus(url)))
            redis = private_redis(folder, group, bus)
            await stack.enter_async_context(supervising([redis], settings.drain_s))
            await redis.was_ready.wait()

        http = await stack.enter_async_context(httpx2.AsyncClient(timeout=2, trust_env=False))
        processes = Processes(folder, group, http)
        fleet = Fleet(processes, settings, processes.child(settings, listener, None, wyoming))
        # The gateway stops first, so that its open requests still have workers.
        async with fleet.running_models(), supervising([fleet.gateway], settings.drain_s):
            for name, card in plan.cards.items():
                fleet.models[name] = fleet.start_model(settings, name, card)
            await gather_or_cancel(model.started() for model in fleet.models.values())
            await fleet.gateway.was_ready.wait()
            yield fleet
