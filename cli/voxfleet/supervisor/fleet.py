"""Plans a fleet's processes, starts them in order, restarts them, and stops them in reverse."""

import asyncio
import contextlib
import functools
import itertools
import json
import socket
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import httpx2
from pydantic import SecretStr

from voxfleet.supervisor.children import Child, Health, Slot, process_group
from voxfleet.supervisor.redis import private_redis, private_url
from voxfleet_shared.bus.connection import Bus
from voxfleet_shared.bus.keys import ModelStage
from voxfleet_shared.concurrency import background_tasks, gather_or_cancel
from voxfleet_shared.config import Settings
from voxfleet_shared.messages import ModelCard, Role
from voxfleet_shared.serving import listen, url_of

_MAX_SOCKET_FOLDER_LENGTH = 60
"""A Unix socket's whole path must fit in about a hundred bytes."""


@dataclass(frozen=True)
class FleetPlan:
    settings: Settings
    """With each model's family and one source filled in, so that all replicas agree."""
    cards: dict[str, ModelCard]
    """An on-demand model's may be provisional, and its source is chosen when it first loads."""


def make_plan(settings: Settings) -> FleetPlan:
    """Work out which workers the fleet needs, downloading and exporting its models on the way."""
    from voxfleet_services.provisioning import preflight
    from voxfleet_services.provisioning.sources import describe_without_download, locate
    from voxfleet_services.runtime.devices import choose_device

    # Before any download, which for a GPU's models is gigabytes.
    settings = preflight.preflight(settings, preflight.fleet_stages(settings))
    preflight.raise_if_failed(preflight.check_gpu_memory(settings))
    models, cards = dict(settings.models), {}
    for name, config in settings.models.items():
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


@contextlib.asynccontextmanager
async def running_fleet(
    plan: FleetPlan, listener: socket.socket, wyoming: socket.socket | None = None
) -> AsyncIterator[None]:
    """The block starts when every worker has run its model once, but for those on demand."""
    parent = None if len(tempfile.gettempdir()) <= _MAX_SOCKET_FOLDER_LENGTH else "/tmp"
    folder = Path(tempfile.mkdtemp(prefix="voxfleet-", dir=parent))
    async with process_group(folder) as group, contextlib.AsyncExitStack() as stack:
        settings = plan.settings
        if not settings.redis_url:
            url = private_url(folder)
            settings = settings.model_copy(update={"redis_url": SecretStr(url)})
            bus = await stack.enter_async_context(contextlib.aclosing(Bus(url)))
            redis = private_redis(folder, group, bus)
            await stack.enter_async_context(_supervising([redis], settings.drain_s))
            await redis.was_ready.wait()

        http = await stack.enter_async_context(httpx2.AsyncClient(timeout=2, trust_env=False))
        processes, stop = _Processes(folder, group, http), asyncio.Event()
        started = {name: asyncio.Event() for name in plan.cards}
        gateway, stopped = processes.child(settings, listener, None, wyoming), asyncio.Event()

        async def run_models() -> None:
            await gather_or_cancel(
                _run_model(processes, settings, name, card, started[name], stop)
                for name, card in plan.cards.items()
            )
            stopped.set()

        async with background_tasks(run_models()):
            # The gateway stops first, so that its open requests still have workers.
            async with _supervising([gateway], settings.drain_s):
                await gather_or_cancel(it.wait() for it in [*started.values(), gateway.was_ready])
                yield
            stop.set()
            await stopped.wait()


async def _run_model(
    processes: "_Processes",
    settings: Settings,
    name: str,
    card: ModelCard,
    started: asyncio.Event,
    stop: asyncio.Event,
) -> None:
    """Run the model's workers, or their loader. After `stop` they finish their work."""
    from voxfleet_services.worker.loader import OnDemandLoader

    workers = functools.partial(processes.workers, name)
    if settings.models[name].on_demand:
        loader = OnDemandLoader(settings, name, _wanted_roles(settings, name), card, started)
        await loader.run(workers, stop)
    else:
        async with workers(settings, card.roles):
            started.set()
            await stop.wait()


@contextlib.asynccontextmanager
async def _supervising(children: Sequence[Child], drain_s: float) -> AsyncIterator[None]:
    """A block that ends normally lets the children finish their work; any other kills them."""
    try:
        async with background_tasks(*(child.keep_running() for child in children)):
            yield
        await gather_or_cancel(child.stop(drain_s) for child in children)
    finally:
        await gather_or_cancel(child.kill() for child in children)


def _as_text(value: object) -> str:
    return value.get_secret_value() if isinstance(value, SecretStr) else str(value)


@dataclass(frozen=True)
class _Processes:
    """Starts the gateway and the workers of one fleet."""

    folder: Path
    group: int
    http: httpx2.AsyncClient
    _numbers: Iterator[int] = field(default_factory=itertools.count)

    @contextlib.asynccontextmanager
    async def workers(
        self, model: str, settings: Settings, roles: Sequence[Role]
    ) -> AsyncIterator[None]:
        """The block starts when each has run the model once."""
        with contextlib.ExitStack() as probes:
            children = [
                self.child(settings, probes.enter_context(listen("127.0.0.1", 0)), stage)
                for stage in (ModelStage(model, role) for role in roles)
                for _ in range(settings.replica_count(model, stage.role))
            ]
            async with _supervising(children, settings.drain_s):
                await gather_or_cancel(child.was_ready.wait() for child in children)
                yield

    def child(
        self,
        settings: Settings,
        listener: socket.socket,
        stage: ModelStage | None,
        wyoming: socket.socket | None = None,
    ) -> Child:
        """The worker for `stage`, or the gateway if there is none."""
        url = url_of(listener) + ("/readyz" if stage else "/healthz")

        async def probe() -> Health:
            try:
                response = await self.http.get(url)
            except httpx2.HTTPError:
                return Health.UNRESPONSIVE
            return Health.READY if response.is_success else Health.STARTING

        stem = self.folder / (f"{stage.role}-{next(self._numbers)}" if stage else "gateway")
        slot = Slot(stem, listener.fileno(), wyoming.fileno() if wyoming else None)
        config_file, values = stem.with_suffix(".json"), settings.model_dump(exclude_none=True)
        files = {config_file: json.dumps(values, ensure_ascii=False, default=_as_text)}
        # -P keeps the user's own files from being imported in place of a library.
        command = [sys.executable, "-P", "-m", "voxfleet"]
        command += ["worker", stage.role, "--model", stage.model] if stage else ["gateway"]
        command += ["--config", str(config_file), "--slot", str(slot)]
        name = str(stage or "gateway")
        return Child(name, command, self.group, probe, slot.error_file, slot.descriptors, files)
