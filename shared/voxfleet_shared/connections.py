"""uvicorn's protocols, with limits on clients that stall or flood, and a more graceful shutdown.

An ASGI app sees neither a connection before its headers are complete, nor WebSocket control frames,
nor the socket, and uvicorn has no settings for these limits. So they are subclasses, passed as its
`http` and `ws` options.
"""

import asyncio
import contextlib
import fcntl
import socket
import sys
import termios
from typing import Any, ClassVar

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import Frame, Opcode

ADMITTED = "is_admitted"
"""Set in a request's state once it holds a concurrency slot, so its connection is never evicted."""

RECEIPT = "voxfleet.receipt"
"""An ASGI extension. Its `expect()` returns a future: whether the client read the whole reply."""

_LINGER_S = 30
_MAX_LINGERING = 64
_MAX_HEADER_BYTES = 64 << 10
_MAX_PIPELINED = 64
_MAX_TINY_FRAMES_PER_S = 1000
"""Tiny frames cost as much to read as a message, and no backpressure slows their sender."""
_SLICE_BYTES = 32 << 10
_IN_FLIGHT_S = 0.25
"""Time for a message that is already in flight to arrive."""


class ServerConfig(uvicorn.Config):
    stall_timeout_s: float
    max_idle: int
    idle: dict["HttpProtocol", None]
    """The connections that may have no request in progress, the oldest first."""


class _StallTimeout(asyncio.Protocol):
    """Aborts a connection whose client makes no progress for `stall_timeout_s`."""

    config: ServerConfig
    loop: asyncio.AbstractEventLoop
    transport: asyncio.Transport
    _timer: asyncio.TimerHandle | None = None

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._reset_stall_timer(False)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._reset_stall_timer(True)

    def _reset_stall_timer(self, armed: bool) -> None:
        if self._timer:
            self._timer.cancel()
        if armed:
            timeout_s = self.config.stall_timeout_s
            unsent = self.transport.get_write_buffer_size()
            self._timer = self.loop.call_later(timeout_s, self._on_stall, unsent)

    def _on_stall(self, unsent: int) -> None:
        if self.transport.get_write_buffer_size() < unsent:  # The client is slow, not stalled.
            self._reset_stall_timer(True)
        else:
            self.transport.abort()


class HttpProtocol(_StallTimeout, HttpToolsProtocol):
    """Times out a client that has not finished its headers, or has left a reply unread."""

    config: ServerConfig
    _header_bytes: int | None = None
    _receipt: asyncio.Future[bool] | None = None
    _lingering: ClassVar[set[asyncio.Task[None]]] = set()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._reset_stall_timer(True)
        self._mark_idle()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.config.idle.pop(self, None)
        if self._receipt and not exc and len(self._lingering) < _MAX_LINGERING:
            duplicate = self.transport.get_extra_info("socket").dup()
            task = self.loop.create_task(self._linger(duplicate))
            self._lingering.add(task)
            task.add_done_callback(self._lingering.discard)
        else:
            self._settle_receipt(False)

    def handle_websocket_upgrade(self) -> None:
        self._reset_stall_timer(False)
        self.config.idle.pop(self, None)
        super().handle_websocket_upgrade()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._header_bytes is not None and not self.transport.is_closing():
            self._header_bytes += len(data)
            if self._header_bytes > _MAX_HEADER_BYTES:
                self.send_400_response(f"The headers may hold {_MAX_HEADER_BYTES >> 10} KB.")

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._header_bytes = 0
        self._settle_receipt(True)  # A client that asks for more has read the last reply.
        self.scope.setdefault("extensions", {})[RECEIPT] = {"expect": self._expect_receipt}

    def on_headers_complete(self) -> None:
        if len(self.pipeline) >= _MAX_PIPELINED:
            raise ValueError("too many pipelined requests")  # The parser stops, with a 400.
        self._header_bytes = None
        self._reset_stall_timer(self.flow.write_paused)
        super().on_headers_complete()

    def on_response_complete(self) -> None:
        self._reset_stall_timer(self.flow.write_paused or not self.pipeline)
        super().on_response_complete()
        self._mark_idle()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._reset_stall_timer(not self.cycle or self.cycle.response_complete)

    def shutdown(self) -> None:
        """Accept one more request that may be in flight on an idle connection, and then close."""
        self.retire(within=0)
        self.loop.call_later(_IN_FLIGHT_S, self._close_when_idle)

    def _expect_receipt(self) -> asyncio.Future[bool]:
        self._receipt = self.loop.create_future()
        return self._receipt

    def _settle_receipt(self, was_read: bool) -> None:
        if self._receipt:
            self._receipt.set_result(was_read)
        self._receipt = None

    async def _linger(self, connection: socket.socket) -> None:
        """Find out if the reply was read: a close with unread bytes sends RST instead of FIN."""
        with connection:
            connection.setblocking(False)
            with contextlib.suppress(OSError):  # The connection is closed already.
                connection.shutdown(socket.SHUT_WR)
            try:
                async with asyncio.timeout(_LINGER_S):
                    await self.loop.sock_recv(connection, 1)
            except TimeoutError:  # An idle client has ACKed every byte; a lost one has not.
                self._settle_receipt(not _unacknowledged_bytes(connection))
            except OSError:
                self._settle_receipt(False)
            else:
                self._settle_receipt(not connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR))

    def _on_stall(self, unsent: int) -> None:
        if self.transport.get_write_buffer_size() >= unsent > 0:
            self._settle_receipt(False)
        super()._on_stall(unsent)

    def _close_when_idle(self) -> None:
        if self in self.connections:  # It may have closed, or been upgraded to a WebSocket.
            super().shutdown()

    def _mark_idle(self) -> None:
        """Evict the oldest idle connections over the limit, so they cannot use up descriptors."""
        config = self.config
        config.idle.pop(self, None)
        if not self.transport.is_closing():
            config.idle[self] = None
        while len(config.idle) > config.max_idle:
            del config.idle[oldest := next(iter(config.idle))]
            if not oldest._is_busy:
                oldest.transport.abort()

    @property
    def _is_busy(self) -> bool:
        if not self.cycle or not self.cycle.scope["state"].get(ADMITTED):
            return False
        return not self.cycle.response_complete or self.transport.get_write_buffer_size() > 0


class WebSocketProtocol(_StallTimeout, WebSocketsSansIOProtocol):
    config: ServerConfig
    _tiny_frames, _second = 0, 0

    def data_received(self, data: bytes) -> None:
        for at in range(0, len(data), _SLICE_BYTES):
            if not self.transport.is_closing():
                super().data_received(data[at : at + _SLICE_BYTES])

    def handle_events(self) -> None:
        if (second := int(self.loop.time())) != self._second:
            self._tiny_frames, self._second = 0, second
        self._tiny_frames += sum(map(_is_tiny_frame, self.conn.events))
        if self._tiny_frames > _MAX_TINY_FRAMES_PER_S:
            self.conn.fail(1008, "too many pings, fragments or empty messages")
            self.transport.write(b"".join(self.conn.data_to_send()))
            self.transport.abort()
        else:
            super().handle_events()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._reset_stall_timer(False)

    def shutdown(self) -> None:
        """Keep the socket open while requests drain, and then close it with 1012."""
        drain_s = self.config.timeout_graceful_shutdown or 0
        self.loop.call_later(drain_s - _IN_FLIGHT_S, self._close)

    def _close(self) -> None:
        if not self.transport.is_closing():
            super().shutdown()


def _is_tiny_frame(event: Any) -> bool:
    """Whether this is a frame too small to be an event, or a reasonable fragment of one."""
    if not isinstance(event, Frame):
        return False
    return len(event.data) < (16 if event.opcode in (Opcode.TEXT, Opcode.BINARY) else 126)


def _unacknowledged_bytes(connection: socket.socket) -> int:
    """Only Linux reports the count. Elsewhere, assume that there are some."""
    with contextlib.suppress(OSError):
        return int.from_bytes(fcntl.ioctl(connection, termios.TIOCOUTQ, bytes(4)), sys.byteorder)
    return 1
