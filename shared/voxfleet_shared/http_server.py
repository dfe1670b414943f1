"""The HTTP server that gateways and workers run."""

import asyncio
import contextlib
import math
import socket
from collections.abc import AsyncIterator, Iterator

import uvicorn
from fastapi import FastAPI

from voxfleet_shared.config import Settings
from voxfleet_shared.connections import HttpProtocol, ServerConfig, WebSocketProtocol
from voxfleet_shared.serving import raise_descriptor_limit

_MAX_MESSAGE_BYTES = 32 << 20
_MAX_IDLE = 2048


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The process decides when to stop: a worker drains before its probes go away.


@contextlib.asynccontextmanager
async def http_server(
    app: FastAPI, listener: socket.socket, settings: Settings
) -> AsyncIterator[None]:
    """Serve `app` during the block, then let open requests and calls finish."""
    config = ServerConfig(
        app,
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=75,  # Longer than clients' own, so they never reuse a closed one.
        timeout_graceful_shutdown=math.ceil(settings.drain_s),
        http=HttpProtocol,
        ws=WebSocketProtocol,
        ws_max_size=_MAX_MESSAGE_BYTES,
        ws_per_message_deflate=False,  # Audio barely compresses, and deflate blocks the loop.
        ws_ping_timeout=120,  # A client that sends a file may not read for a while.
    )
    config.stall_timeout_s = settings.stall_timeout_s
    config.idle, config.max_idle = {}, min(raise_descriptor_limit() // 2, _MAX_IDLE)
    server = _Server(config)
    serving = asyncio.create_task(server.serve([listener]))
    try:
        yield
    finally:
        server.should_exit = True
        await serving
