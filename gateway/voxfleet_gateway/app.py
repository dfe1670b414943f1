"""Wires the routes and middleware into an application, and runs a gateway process."""

import asyncio
import functools
import gc
import itertools
import logging
import socket
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from ipaddress import ip_address
from typing import Any

from fastapi import Depends, FastAPI
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import HTTPConnection
from starlette.routing import BaseRoute

from voxfleet_gateway.api import fleet, openapi, speakers, usage
from voxfleet_gateway.api.asr_webservice import routes as asr_webservice
from voxfleet_gateway.api.console import routes as console
from voxfleet_gateway.api.middleware.auth import AuthMiddleware
from voxfleet_gateway.api.middleware.body_limit import BodyLimitMiddleware
from voxfleet_gateway.api.middleware.request import RequestMiddleware
from voxfleet_gateway.api.openai import chat, jobs
from voxfleet_gateway.api.openai.audio import embeddings, speech, transcriptions, voices
from voxfleet_gateway.api.openai.realtime import calls, client_secrets, websocket
from voxfleet_gateway.api.responses import on_http_exception
from voxfleet_gateway.api.wyoming.server import wyoming_server
from voxfleet_gateway.jobs.runner import JobRunner
from voxfleet_gateway.jobs.store import JobBackend
from voxfleet_gateway.schemas.redaction import refuse_redaction
from voxfleet_shared.concurrency import background_tasks
from voxfleet_shared.config import Settings
from voxfleet_shared.http_server import http_server
from voxfleet_shared.memory import release_memory_when_idle
from voxfleet_shared.serving import stop_signal, url_of
from voxfleet_shared.telemetry.probes import probe_routes

log = logging.getLogger(__name__)

ROUTES = (
    transcriptions,
    speech,
    voices,
    embeddings,
    chat,
    websocket,
    calls,
    client_secrets,
    jobs,
    speakers,
    asr_webservice,
    fleet,
    usage,
    console,
)
_GC_INTERVAL_S = 0.25
_CORS: dict[str, Any] = {
    "allow_methods": ["*"],
    "allow_headers": ["*"],
    "expose_headers": ["*", "location"],
    "allow_private_network": True,
}


def create_app(backend: JobBackend) -> FastAPI:
    async def waiting_for() -> list[str]:
        await backend.registry.refresh()
        storage = [] if await backend.volume.is_ready() else ["data_dir"]
        return backend.catalog.missing_stages() + storage

    app = openapi.DocumentedApp()
    # A request passes through these in reverse order.
    app.add_middleware(BodyLimitMiddleware, settings=backend.settings)
    app.add_middleware(AuthMiddleware, backend=backend)
    app.add_middleware(RequestMiddleware)
    if origins := backend.settings.allowed_origins:
        app.add_middleware(CORSMiddleware, allow_origins=origins, **_CORS)
    app.add_exception_handler(HTTPException, on_http_exception)
    app.router.routes += _api_routes()
    app.include_router(probe_routes(waiting_for, fleet.FleetGauges(backend).read))
    return app


@functools.cache
def _api_routes() -> tuple[BaseRoute, ...]:
    """They are slow to build, and take their backend from each request, so apps share them."""
    app = openapi.DocumentedApp()
    stock = len(app.routes)
    for routes in ROUTES:
        checks = [] if routes is asr_webservice else [Depends(_refuse_redaction_in_query)]
        app.include_router(routes.router, dependencies=checks)
    return tuple(app.routes[stock:])


async def _refuse_redaction_in_query(connection: HTTPConnection) -> None:
    """Most routes ignore their query, and would reply with unmasked text."""
    refuse_redaction(connection.query_params)


async def run_gateway(
    settings: Settings,
    listener: socket.socket,
    announce: bool = True,
    wyoming: socket.socket | None = None,
    control: Callable[[JobBackend], AbstractAsyncContextManager[object]] = nullcontext,
) -> None:
    """Serve until SIGTERM or SIGINT, then release jobs and let open requests and calls finish.

    `control` lets another process reconfigure the backend, for as long as it runs.
    """
    stop = stop_signal()
    backend = JobBackend(settings)
    async with (
        backend.running(),
        control(backend),
        wyoming_server(backend, wyoming, stop),
        http_server(create_app(backend), listener, settings),
    ):
        if announce:
            log.info("listening at %s", url_of(listener))
        if not backend.keyring.has_keys and not ip_address(listener.getsockname()[0]).is_loopback:
            log.warning("whoever can reach %s may use it; set api_key to stop that", settings.host)
        sweepers = backend.run_for_each_key(lambda view: view.jobs.sweep_forever())
        runner = JobRunner(backend).run()
        async with background_tasks(
            _collect_garbage_periodically(), release_memory_when_idle(), runner, sweepers
        ):
            await stop.wait()
            backend.calls.begin_draining(settings.drain_s)


async def _collect_garbage_periodically() -> None:
    """Python collects by object count, and a dead resampler is a few very large objects."""
    gc.freeze()  # Otherwise a full collection would stall the loop on every imported module.
    for generation in itertools.cycle([1] * 19 + [2]):
        await asyncio.sleep(_GC_INTERVAL_S)
        gc.collect(generation)
