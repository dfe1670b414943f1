"""Plans a fleet's processes, starts them in order, restarts them, and stops them in reverse."""

import contextlib
import functools
import json
import socket
import sys
import tempfile
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import httpx2
from pydantic import SecretStr

from voxfleet.supervisor.children import Child, Health, Slot, process_group
from voxfleet.supervisor.redis import private_redis, private_url
from voxfleet_shared.bus.connection import Bus
from voxfleet_shared.bus.keys import ModelStage
from voxfleet_shared.concurrency import background_tasks, gather_or_cancel
from voxfleet_shared.config import Settings
from voxfleet_shared.config_loading import is_folder_source
from voxfleet_shared.messages import Role
from voxfleet_shared.serving import listen, url_of

_MAX_SOCKET_FOLDER_LENGTH = 60
"""A Unix socket's whole path must fit in about a hundred bytes."""


@dataclass(frozen=True)
class FleetPlan:
    settings: Settings
    """With each model's family and one source filled in, so that all replicas agree."""
    workers: list[ModelStage]


def make_plan(settings: Settings) -> FleetPlan:
    """Work out which workers the fleet needs, downloading and exporting its models on the way."""
    from voxfleet_services.provisioning import preflight
    from voxfleet_services.provisioning.sources import locate
    from voxfleet_services.runtime.devices import choose_device

    # Before any download, which for a GPU's models is gigabytes.
    settings = preflight.preflight(settings, preflight.fleet_stages(settings))
    preflight.raise_if_failed(preflight.check_gpu_memory(settings))
    models, workers = {}, []
    for name, config in settings.models.items():
        wanted = [role for role in Role if settings.replica_count(name, role)]
        model = locate(config, settings.cache_dir, wanted)
        card = model.card
        # Here it has the memory to itself, and a private fleet's quiet log does not hide it.
        model.export(wanted, choose_device(None))
        source = str(model.checkpoint.folder) if is_folder_source(card.source) else card.source
        sources = config.source if card.remote else [source]  # The card has no credentials.
        models[name] = config.model_copy(update={"family": card.family, "source": sources})
        for role in card.roles:
            workers += [ModelStage(name, role)] * settings.replica_count(name, role)
    return FleetPlan(settings.model_copy(update={"models": models}), workers)


@contextlib.asynccontextmanager
async def running_fleet(
    plan: FleetPlan, listener: socket.socket, wyoming: socket.socket | None = None
) -> AsyncIterator[None]:
    """The block starts when every worker has run its model once."""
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
        values = settings.model_dump(exclude_none=True)
        config = json.dumps(values, ensure_ascii=False, default=_as_text)
        make_child = functools.partial(_voxfleet_child, group, config, http)
        workers = []
        for number, stage in enumerate(plan.workers):
            probes = stack.enter_context(listen("127.0.0.1", 0))
            workers.append(make_child(folder / f"{stage.role}-{number}", probes, stage))
        gateway = make_child(folder / "gateway", listener, None, wyoming)
        # The gateway stops first, so that its open requests still have workers.
        await stack.enter_async_context(_supervising(workers, settings.drain_s))
        await stack.enter_async_context(_supervising([gateway], settings.drain_s))
        await gather_or_cancel(child.was_ready.wait() for child in [*workers, gateway])
        yield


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


def _voxfleet_child(
    group: int,
    config: str,
    http: httpx2.AsyncClient,
    stem: Path,
    listener: socket.socket,
    stage: ModelStage | None,
    wyoming: socket.socket | None = None,
) -> Child:
    """The worker for `stage`, or the gateway if there is none."""

    async def probe() -> Health:
        try:
            response = await http.get(url_of(listener) + ("/readyz" if stage else "/healthz"))
        except httpx2.HTTPError:
            return Health.UNRESPONSIVE
        return Health.READY if response.is_success else Health.STARTING

    slot = Slot(stem, listener.fileno(), wyoming.fileno() if wyoming else None)
    config_file = stem.with_suffix(".json")
    # -P keeps the user's own files from being imported in place of a library.
    command = [sys.executable, "-P", "-m", "voxfleet"]
    command += ["worker", stage.role, "--model", stage.model] if stage else ["gateway"]
    command += ["--config", str(config_file), "--slot", str(slot)]
    name, files = str(stage or "gateway"), {config_file: config}
    return Child(name, command, group, probe, slot.error_file, slot.descriptors, files)
