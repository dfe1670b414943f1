"""Plans a fleet's processes, starts them in order, restarts them, and stops them in reverse."""

import contextlib
import json
import socket
import sys
import tempfile
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import httpx2
from pydantic import SecretStr

from voxfleet.errors import requiring_extra
from voxfleet.supervisor.children import Child, Health, ProcessGroup, Program, Slot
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
    """Work out which workers the fleet needs, downloading its models on the way."""
    with requiring_extra():
        from voxfleet_services.provisioning.preflight import (
            check_gpu_memory,
            fleet_stages,
            preflight,
            raise_if_failed,
        )
        from voxfleet_services.provisioning.sources import locate

    # Before any download, which for a GPU's models is gigabytes.
    settings = preflight(settings, fleet_stages(settings))
    raise_if_failed(check_gpu_memory(settings))
    models, workers = {}, []
    for name, config in settings.models.items():
        wanted = [role for role in Role if settings.replica_count(name, role)]
        model = locate(config, settings.cache_dir, wanted)
        card = model.card
        source = str(model.checkpoint.folder) if is_folder_source(card.source) else card.source
        models[name] = config.model_copy(update={"family": card.family, "source": [source]})
        for role in card.roles:
            workers += [ModelStage(name, role)] * settings.replica_count(name, role)
    return FleetPlan(settings.model_copy(update={"models": models}), workers)


@contextlib.asynccontextmanager
async def running_fleet(plan: FleetPlan, listener: socket.socket) -> AsyncIterator[None]:
    """The block starts when every worker has run its model once."""
    parent = None if len(tempfile.gettempdir()) <= _MAX_SOCKET_FOLDER_LENGTH else "/tmp"
    folder = Path(tempfile.mkdtemp(prefix="voxfleet-", dir=parent))
    async with contextlib.AsyncExitStack() as stack:
        group = ProcessGroup(folder)
        await group.open()
        stack.push_async_callback(group.aclose)
        await stack.enter_async_context(background_tasks(group.keep_open()))

        settings = plan.settings
        if not settings.redis_url:
            url = private_url(folder)
            settings = settings.model_copy(update={"redis_url": SecretStr(url)})
            bus = await stack.enter_async_context(contextlib.aclosing(Bus(url)))
            redis = Child(private_redis(folder, bus), group)
            await stack.enter_async_context(_supervising([redis], settings.drain_s))
            await redis.was_ready.wait()

        http = await stack.enter_async_context(httpx2.AsyncClient(timeout=2, trust_env=False))
        programs = _Programs(folder, settings, http)
        workers = []
        for number, stage in enumerate(plan.workers):
            probes = stack.enter_context(listen("127.0.0.1", 0))
            workers.append(Child(programs.worker(number, stage.role, stage.model, probes), group))
        gateway = Child(programs.gateway(listener), group)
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


class _Programs:
    def __init__(self, folder: Path, settings: Settings, http: httpx2.AsyncClient) -> None:
        self._folder = folder
        self._http = http
        values = settings.model_dump(exclude_none=True)
        self._settings = json.dumps(values, ensure_ascii=False, default=_as_text)

    def gateway(self, listener: socket.socket) -> Program:
        return self._program("gateway", "gateway", ["gateway"], listener, "/healthz")

    def worker(self, number: int, role: str, model: str, listener: socket.socket) -> Program:
        arguments = ["worker", role, "--model", model]
        return self._program(f"{model} {role}", f"{role}-{number}", arguments, listener, "/readyz")

    def _program(
        self, name: str, slot_name: str, arguments: list[str], listener: socket.socket, path: str
    ) -> Program:
        async def probe() -> Health:
            try:
                response = await self._http.get(url_of(listener) + path)
            except httpx2.HTTPError:
                return Health.UNRESPONSIVE
            return Health.READY if response.is_success else Health.STARTING

        slot = Slot(self._folder, slot_name, listener.fileno())
        config = self._folder / f"{slot_name}.json"
        # -P keeps the user's own files from being imported in place of a library.
        python = [sys.executable, "-P", "-m", "voxfleet"]
        command = [*python, *arguments, "--config", str(config), "--slot", str(slot)]
        return Program(
            name, command, probe, [slot.listener_fd], slot.error_file, {config: self._settings}
        )
