"""A worker process: one model runner for each model, and a small HTTP app for probes."""

import asyncio
import contextlib
import functools
import logging
import secrets
import socket
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from fastapi import FastAPI

from voxfleet_services.nn.onnx_model import shrink_arena
from voxfleet_services.provisioning.preflight import preflight
from voxfleet_services.provisioning.sources import describe_without_download
from voxfleet_services.registry import possible_roles
from voxfleet_services.runtime.cpu import tune_process
from voxfleet_services.worker.loader import OnDemandLoader
from voxfleet_services.worker.model_runner import MissingRoleError, ModelRunner
from voxfleet_shared.bus.connection import Bus
from voxfleet_shared.bus.keys import ModelStage
from voxfleet_shared.concurrency import background_tasks, gather_or_cancel
from voxfleet_shared.config import Settings
from voxfleet_shared.errors import SetupError
from voxfleet_shared.http_server import http_server
from voxfleet_shared.memory import release_memory_when_idle
from voxfleet_shared.messages import Role
from voxfleet_shared.serving import stop_signal, url_of
from voxfleet_shared.telemetry.probes import probe_routes

log = logging.getLogger(__name__)


async def run_worker(
    settings: Settings,
    role: Role,
    models: Sequence[str],
    listener: socket.socket,
    busy_marker: Path | None = None,
) -> None:
    """Serve each of `models` that has the role, until SIGTERM or SIGINT.

    Only a supervised worker has a `busy_marker`. It loads at once, since its supervisor decides.
    """
    tune_process()
    if not busy_marker:  # The supervisor has already checked for its workers.
        settings = preflight(settings, [ModelStage(model, role) for model in models])
    stop = stop_signal()
    async with contextlib.aclosing(Bus(settings.required_redis_url())) as bus:
        await bus.verify()
        worker = _Worker(settings, role, models, bus, busy_marker)
        app = FastAPI(title="voxfleet worker", openapi_url=None)
        app.include_router(probe_routes(worker.starting))
        releasing = background_tasks(release_memory_when_idle(shrink_arena))
        async with releasing, http_server(app, listener, settings):
            level = logging.DEBUG if busy_marker else logging.INFO
            log.log(level, "probes at %s", url_of(listener))
            await gather_or_cancel(worker.serve(model, stop) for model in worker.started)
            if not worker.started:
                raise SetupError(f"there is no {role} to run in {', '.join(models)}")


class _Worker:
    def __init__(
        self,
        settings: Settings,
        role: Role,
        models: Sequence[str],
        bus: Bus,
        busy_marker: Path | None,
    ) -> None:
        self._id = f"{role}-{secrets.token_hex(4)}"
        self._settings = settings
        self._role = role
        self._bus = bus
        self._busy_marker = busy_marker
        self._load_lock = asyncio.Lock()
        possible = (model for model in models if role in possible_roles(settings.models[model]))
        self.started = {model: asyncio.Event() for model in possible}
        """Set when the model is ready, or can be loaded on demand."""

    async def starting(self) -> list[str]:
        names = (model for model, started in self.started.items() if not started.is_set())
        return [str(ModelStage(model, self._role)) for model in names]

    async def serve(self, model: str, stop: asyncio.Event) -> None:
        on_demand = self._settings.models[model].on_demand
        if on_demand and not self._busy_marker:
            await self._serve_on_demand(model, stop)
            return
        runner = self._runner(model, self._settings, self.started[model])
        try:
            await runner.run(stop, self._load_lock)
            if self._busy_marker and not on_demand:
                return  # It is about to be replaced.
        except MissingRoleError:
            del self.started[model]
        await runner.leave()

    async def _serve_on_demand(self, model: str, stop: asyncio.Event) -> None:
        settings, roles = self._settings, [self._role]
        config = settings.models[model]
        card = await asyncio.to_thread(describe_without_download, config, settings.cache_dir, roles)
        if self._role in card.roles:
            log.info("%s will load on demand", model)
            loader = OnDemandLoader(settings, model, roles, card, self.started[model])
            await loader.run(functools.partial(self._loaded, model), stop)
        else:
            del self.started[model]

    @contextlib.asynccontextmanager
    async def _loaded(
        self, model: str, settings: Settings, roles: Sequence[Role]
    ) -> AsyncIterator[None]:
        """The block starts when the model is ready, and its end waits for the running batches."""
        if not roles:  # Its checkpoint has turned out to lack this role.
            yield
            return
        ready, stop, stopped = asyncio.Event(), asyncio.Event(), asyncio.Event()
        runner = self._runner(model, settings, ready)

        async def run() -> None:
            await runner.run(stop, self._load_lock)
            stopped.set()

        try:
            async with background_tasks(run()):
                await ready.wait()
                yield
                stop.set()
                await stopped.wait()
        finally:
            await runner.leave()

    def _runner(self, model: str, settings: Settings, ready: asyncio.Event) -> ModelRunner:
        stage = ModelStage(model, self._role)
        return ModelRunner(self._id, stage, settings, self._bus, self._busy_marker, ready)
