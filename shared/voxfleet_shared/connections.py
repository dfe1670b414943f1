"""What uvicorn's connections lack: limits on clients that stall or flood, and a gentler end."""

import asyncio
import contextlib
import fcntl
import socket
import sys
import termios
from typing import Any, ClassVar, cast

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import Frame, Opcode

ADMITTED = "is_admitted"
"""Set in a request's state once it counts against a limit, so its connection is never evicted."""

RECEIPT = "voxfleet.receipt"
"""An ASGI extension, whose `expect()` gives a future: whether the client read all of the reply."""

_LINGER_S = 30
_MOST_LINGERING = 64
_LARGEST_HEAD = 64 << 10
_MOST_PIPELINED = 64
_MOST_EMPTY_FRAMES = 1000
"""In a second. They cost as much to read as a message, and nothing holds their sender back."""
_SLICE_BYTES = 32 << 10
_CROSSING_S = 0.25
"""Time for a message that is already on its way."""


class Config(uvicorn.Config):
    stall_timeout_s: float
    most_idle: int
    idle: dict["Http", None]
    """The connections that may have no work under way, the oldest first."""


class _Impatient:
    config: uvicorn.Config
    loop: asyncio.AbstractEventLoop
    transport: asyncio.Transport
    _timer: asyncio.TimerHandle | None = None

    def _wait_on_client(self, is_waiting: bool) -> None:
        if self._timer:
            self._timer.cancel()
        if is_waiting:
            patience_s = cast(Config, self.config).stall_timeout_s
            unsent = self.transport.get_write_buffer_size()
            self._timer = self.loop.call_later(patience_s, self._give_up, unsent)

    def _give_up(self, unsent: int) -> None:
        if self.transport.get_write_buffer_size() < unsent:  # It is only slow.
            self._wait_on_client(True)
        else:
            self.transport.abort()


class Http(HttpToolsProtocol, _Impatient):
    """It waits on a client that owes a request's head, or has left a reply unread."""

    _head_bytes: int | None = None
    _receipt: asyncio.Future[bool] | None = None
    _lingering: ClassVar[set[asyncio.Task[None]]] = set()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._wait_on_client(True)
        self._join_the_idle()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._wait_on_client(False)
        cast(Config, self.config).idle.pop(self, None)
        if self._receipt and not exc and len(self._lingering) < _MOST_LINGERING:
            task = self.loop.create_task(
                self._linger(self.transport.get_extra_info("socket").dup())
            )
            self._lingering.add(task)
            task.add_done_callback(self._lingering.discard)
        else:
            self._settle_receipt(False)

    def handle_websocket_upgrade(self) -> None:
        cast(Config, self.config).idle.pop(self, None)
        super().handle_websocket_upgrade()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._head_bytes is not None and not self.transport.is_closing():
            self._head_bytes += len(data)
            if self._head_bytes > _LARGEST_HEAD:
                self.send_400_response(f"The headers may hold {_LARGEST_HEAD >> 10} KB.")

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._head_bytes = 0
        self._settle_receipt(True)  # A client that asks for more has read the last reply.
        self.scope.setdefault("extensions", {})[RECEIPT] = {"expect": self._expect_receipt}

    def on_headers_complete(self) -> None:
        if len(self.pipeline) >= _MOST_PIPELINED:
            raise ValueError("too many pipelined requests")  # The parser stops, with a 400.
        self._head_bytes = None
        self._wait_on_client(self.flow.write_paused and not self._should_upgrade())
        super().on_headers_complete()

    def on_response_complete(self) -> None:
        self._wait_on_client(self.flow.write_paused or not self.pipeline)
        super().on_response_complete()
        self._join_the_idle()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._wait_on_client(True)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._wait_on_client(not self.cycle or self.cycle.response_complete)

    def shutdown(self) -> None:
        """An idle connection may still bring one request, whose reply then closes it."""
        self.retire(within=0)
        self.loop.call_later(_CROSSING_S, self._close_when_idle)

    def _expect_receipt(self) -> asyncio.Future[bool]:
        self._receipt = self.loop.create_future()
        return self._receipt

    def _settle_receipt(self, was_read: bool) -> None:
        if self._receipt:
            self._receipt.set_result(was_read)
        self._receipt = None

    async def _linger(self, connection: socket.socket) -> None:
        """A client that closes with bytes unread resets the connection; any other ends it."""
        with connection:
            connection.setblocking(False)
            with contextlib.suppress(OSError):  # It has ended already.
                connection.shutdown(socket.SHUT_WR)
            try:
                async with asyncio.timeout(_LINGER_S):
                    await self.loop.sock_recv(connection, 1)
            except TimeoutError:  # An idle client has at least taken it all; a lost one has not.
                self._settle_receipt(not _unacknowledged_bytes(connection))
            except OSError:
                self._settle_receipt(False)
            else:
                self._settle_receipt(not connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR))

    def _give_up(self, unsent: int) -> None:
        if self.transport.get_write_buffer_size() >= unsent > 0:
            self._settle_receipt(False)
        super()._give_up(unsent)

    def _close_when_idle(self) -> None:
        if self in self.connections:  # It may have ended, or become a call.
            super().shutdown()

    def _join_the_idle(self) -> None:
        """Evict the oldest beyond the limit, so that silent clients cannot use up descriptors."""
        config = cast(Config, self.config)
        config.idle.pop(self, None)
        if not self.transport.is_closing():
            config.idle[self] = None
        while len(config.idle) > config.most_idle:
            del config.idle[oldest := next(iter(config.idle))]
            if not oldest._is_working:
                oldest.transport.abort()

    @property
    def _is_working(self) -> bool:
        if not self.cycle or not self.cycle.scope["state"].get(ADMITTED):
            return False
        return not self.cycle.response_complete or self.transport.get_write_buffer_size() > 0


class Call(WebSocketsSansIOProtocol, _Impatient):
    _empty_frames, _second = 0, 0

    def data_received(self, data: bytes) -> None:
        for at in range(0, len(data), _SLICE_BYTES):
            if not self.transport.is_closing():
                super().data_received(data[at : at + _SLICE_BYTES])

    def handle_events(self) -> None:
        if (second := int(self.loop.time())) != self._second:
            self._empty_frames, self._second = 0, second
        self._empty_frames += sum(map(_is_empty, self.conn.events))
        if self._empty_frames > _MOST_EMPTY_FRAMES:
            self.conn.fail(1008, "too many pings, fragments or empty messages")
            self.transport.write(b"".join(self.conn.data_to_send()))
            self.transport.abort()
        else:
            super().handle_events()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._wait_on_client(False)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._wait_on_client(True)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._wait_on_client(False)

    def shutdown(self) -> None:
        """It goes on for as long as requests may, and is then closed with 1012."""
        drain_s = self.config.timeout_graceful_shutdown or 0
        self.loop.call_later(drain_s - _CROSSING_S, self._hang_up)

    def _hang_up(self) -> None:
        if not self.transport.is_closing():
            super().shutdown()


def _is_empty(event: Any) -> bool:
    """Whether it is a frame that is too small to be an event, or a fair fragment of one."""
    if not isinstance(event, Frame):
        return False
    return len(event.data) < (16 if event.opcode in (Opcode.TEXT, Opcode.BINARY) else 126)


def _unacknowledged_bytes(connection: socket.socket) -> int:
    """Only Linux tells. Elsewhere there may be some."""
    with contextlib.suppress(OSError):
        return int.from_bytes(fcntl.ioctl(connection, termios.TIOCOUTQ, bytes(4)), sys.byteorder)
    return 1
