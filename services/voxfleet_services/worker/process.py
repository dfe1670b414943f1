"""A worker process: one model runner for each model, and a small HTTP app for probes."""

import asyncio
import contextlib
import logging
import secrets
import socket
from collections.abc import Sequence
from pathlib import Path

from fastapi import FastAPI

from voxfleet_services.provisioning.preflight import preflight
from voxfleet_services.registry import possible_roles
from voxfleet_services.runtime.cpu import tune_process
from voxfleet_services.worker.model_runner import MissingRoleError, ModelRunner
from voxfleet_shared.bus.connection import Bus
from voxfleet_shared.bus.keys import ModelStage
from voxfleet_shared.concurrency import gather_or_cancel
from voxfleet_shared.config import Settings
from voxfleet_shared.errors import SetupError
from voxfleet_shared.messages import Role
from voxfleet_shared.serving import http_server, stop_signal, url_of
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

    Only a supervised worker has a `busy_marker`.
    """
    tune_process()
    if not busy_marker:  # The supervisor has already checked for its workers.
        settings = preflight(settings, [ModelStage(model, role) for model in models])
    stop = stop_signal()
    worker = f"{role}-{secrets.token_hex(4)}"
    async with contextlib.aclosing(Bus(settings.required_redis_url())) as bus:
        await bus.verify()
        runners = [
            ModelRunner(worker, ModelStage(model, role), settings, bus, busy_marker)
            for model in models
            if role in possible_roles(settings.models[model])
        ]
        load_lock = asyncio.Lock()

        async def run(runner: ModelRunner) -> None:
            try:
                await runner.run(stop, load_lock)
            except MissingRoleError:
                runners.remove(runner)
                await runner.leave()

        async def loading() -> list[str]:
            return [str(runner.stage) for runner in runners if not runner.ready]

        app = FastAPI(title="voxfleet worker", openapi_url=None)
        app.include_router(probe_routes(loading))
        async with http_server(app, listener, settings):
            level = logging.DEBUG if busy_marker else logging.INFO
            log.log(level, "probes at %s", url_of(listener))
            await gather_or_cancel(map(run, runners))
            if not runners:
                raise SetupError(f"there is no {role} to run in {', '.join(models)}")
            if not busy_marker:  # A supervised worker is about to be replaced.
                await gather_or_cancel(runner.leave() for runner in runners)
