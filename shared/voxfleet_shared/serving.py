"""Listening sockets, stop signals and the HTTP server that every process runs."""

import asyncio
import contextlib
import errno
import math
import os
import resource
import signal
import socket
from collections.abc import AsyncIterator, Iterator

import uvicorn
from fastapi import FastAPI

from voxfleet_shared.config import Settings
from voxfleet_shared.connections import Call, Config, Http
from voxfleet_shared.errors import SetupError

_LARGEST_MESSAGE = 32 << 20
_DESCRIPTORS = 10_240
"""The most that macOS grants."""
_MOST_IDLE = 2048
_WILDCARDS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise SetupError(
                f"port {port} on {host} is in use; choose another with --port"
            ) from None
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
        raise SetupError(f"cannot listen on {host}:{port}: {reason}") from None


def local_url(host: str, port: int) -> str:
    """The address at which this machine reaches a server that listens on `host`."""
    host = _WILDCARDS.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def url_of(listener: socket.socket) -> str:
    return local_url(*listener.getsockname()[:2])


def raise_descriptor_limit() -> int:
    """As far as the system allows, since shells start at 256 or 1,024. Returns the limit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft = max(soft, _DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _DESCRIPTORS))
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    return soft


def stop_signal() -> asyncio.Event:
    """An event that SIGINT and SIGTERM set, in place of ending the process."""
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The process decides when to stop: a worker drains before its probes go away.


@contextlib.asynccontextmanager
async def http_server(
    app: FastAPI, listener: socket.socket, settings: Settings
) -> AsyncIterator[None]:
    """Serve `app` during the block, then let open requests and calls finish."""
    config = Config(
        app,
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=75,  # Longer than clients keep theirs, so they never reuse a closed one.
        timeout_graceful_shutdown=math.ceil(settings.drain_s),
        http=Http,
        ws=Call,
        ws_max_size=_LARGEST_MESSAGE,
        ws_per_message_deflate=False,  # Audio hardly shrinks, and it would take the loop's time.
        ws_ping_timeout=120,  # A client that sends a file may not read for a while.
    )
    config.stall_timeout_s = settings.stall_timeout_s
    config.idle, config.most_idle = {}, min(raise_descriptor_limit() // 2, _MOST_IDLE)
    server = _Server(config)
    serving = asyncio.create_task(server.serve([listener]))
    try:
        yield
    finally:
        server.should_exit = True
        await serving
