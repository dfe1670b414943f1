"""Accepts Wyoming connections, and runs each request as the middleware runs one to /v1."""

import asyncio
import contextlib
import logging
import socket
import time
import uuid
from collections.abc import AsyncIterator, Callable, Coroutine
from ipaddress import ip_address
from typing import Any

from opentelemetry.trace import SpanKind
from wyoming.event import Event
from wyoming.info import Describe

from voxfleet_gateway.api.middleware.request import record_request
from voxfleet_gateway.api.wyoming.connection import ClientGoneError, Connection
from voxfleet_gateway.api.wyoming.info import describe
from voxfleet_gateway.api.wyoming.synthesis import synthesize, synthesize_stream
from voxfleet_gateway.api.wyoming.transcription import transcribe
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.schemas.errors import to_voxfleet_error
from voxfleet_shared.concurrency import cancel_all, race
from voxfleet_shared.errors import UnavailableError
from voxfleet_shared.serving import url_of
from voxfleet_shared.telemetry import traces
from voxfleet_shared.telemetry.context import RequestContext

log = logging.getLogger(__name__)

MAX_IDLE = 128
"""Connections with no request in progress. `max_requests` limits the others."""
_IN_FLIGHT_S = 0.25
"""Time for a request that is already in flight to arrive."""

_Handler = Callable[[Backend, Connection, Event], Coroutine[Any, Any, list[Event]]]
"""It returns the events that end its reply."""
_REQUESTS: dict[str, tuple[str, _Handler]] = {
    "transcribe": ("wyoming/transcribe", transcribe),
    "audio-start": ("wyoming/transcribe", transcribe),
    "audio-chunk": ("wyoming/transcribe", transcribe),
    "synthesize": ("wyoming/synthesize", synthesize),
    "synthesize-start": ("wyoming/synthesize", synthesize_stream),
}
"""By the event that opens it: a request's route in logs and metrics, and its handler."""


@contextlib.asynccontextmanager
async def wyoming_server(
    backend: Backend, listener: socket.socket | None, stop: asyncio.Event
) -> AsyncIterator[None]:
    """Serve until `stop`. The block's end waits for open requests, for `drain_s` from then."""
    if not listener:
        yield
        return
    key = backend.settings.wyoming_key_name()
    log.info("Wyoming is at %s", url_of(listener).replace("http", "tcp", 1))
    if not ip_address(listener.getsockname()[0]).is_loopback:
        log.warning("whoever can reach wyoming_port may use it as the key '%s'", key)
    serving = asyncio.create_task(_Server(backend, stop).run(listener))
    try:
        yield
    finally:
        stop.set()
        await serving


class _Server:
    def __init__(self, backend: Backend, stop: asyncio.Event) -> None:
        self._backend, self._stop = backend, stop
        self._tasks: dict[Connection, asyncio.Task[None]] = {}
        """The oldest first."""

    async def run(self, listener: socket.socket) -> None:
        server = await asyncio.get_running_loop().create_server(
            lambda: Connection(self._backend.settings, self._accept), sock=listener
        )
        try:
            await self._stop.wait()
            server.close()
            await self._wait_for_connections(_IN_FLIGHT_S)
            self._close_idle(keep=0)
            await self._wait_for_connections(self._backend.settings.drain_s - _IN_FLIGHT_S)
        finally:
            server.close()
            await cancel_all(self._tasks.values())

    async def _wait_for_connections(self, seconds: float) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks.values(), timeout=seconds)

    def _accept(self, connection: Connection) -> None:
        self._close_idle(keep=MAX_IDLE - 1)
        self._tasks[connection] = asyncio.create_task(self._serve(connection))

    def _close_idle(self, keep: int) -> None:
        """Close the oldest, so that connections that are only held open lock nobody out."""
        idle = [connection for connection in self._tasks if not connection.is_busy]
        for connection in idle[: max(0, len(idle) - keep)]:
            connection.close()

    async def _serve(self, connection: Connection) -> None:
        try:
            while True:
                await self._answer(connection, await connection.receive())
                if self._stop.is_set():
                    break
        except ClientGoneError:
            pass
        except Exception as error:
            failure = to_voxfleet_error(error)
            log.debug("closing a Wyoming connection after %s", failure.code)
            await connection.report(failure)
        finally:
            del self._tasks[connection]
            connection.close()

    async def _answer(self, connection: Connection, event: Event) -> None:
        """The protocol has servers ignore the events that they do not know."""
        if not (Describe.is_type(event.type) or event.type in _REQUESTS):
            return
        # Looked up each time, because a reload may change the keys.
        key = self._backend.settings.wyoming_key_name()
        backend = self._backend.by_key[key]
        caller = key if self._backend.keyring.has_keys else connection.address
        connection.settings = backend.settings
        with RequestContext(f"req_{uuid.uuid4().hex}", caller).running():
            if Describe.is_type(event.type):
                await connection.send(await describe(backend))
            else:
                await self._run_request(backend, connection, event)

    async def _run_request(self, backend: Backend, connection: Connection, event: Event) -> None:
        context, (route, handler) = RequestContext.current(), _REQUESTS[event.type]
        started, status = time.monotonic(), None
        with traces.current_span("request", SpanKind.SERVER) as span:
            try:
                with self._backend.limiter.admit("requests", context.caller, backend.settings):
                    connection.is_busy = True
                    work = handler(backend, connection, event)
                    last = await race(work, connection.raise_when_gone())
                # The slot is free first, since the client's next request may need it.
                await connection.send(*last)
                status = 200
            except ClientGoneError:
                raise
            except asyncio.CancelledError:  # Only the server cancels a request, when it stops.
                context.failure = UnavailableError(
                    "The gateway stopped before this ended (drain_s)."
                )
                raise context.failure from None
            except Exception as error:
                context.failure = to_voxfleet_error(error)
                raise context.failure from None
            finally:
                connection.is_busy = False
                record_request(span, "TCP", route, status, time.monotonic() - started)
