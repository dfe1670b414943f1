"""One client's socket: events in and out, with limits on their size and on stalls.

Events are read here, because the `wyoming` package buffers whatever lengths a header declares.
"""

import asyncio
import contextlib
import io
from collections.abc import AsyncIterator, Callable, Iterator
from typing import NoReturn

from wyoming.error import Error
from wyoming.event import Event, write_event
from wyoming.ping import Ping, Pong

from voxfleet_gateway.api.bodies import too_large
from voxfleet_gateway.schemas.json_parsing import parse_json_object
from voxfleet_gateway.schemas.wyoming import Header, PingData
from voxfleet_shared.config import MB, Settings
from voxfleet_shared.errors import (
    InvalidRequestError,
    RequestTimeoutError,
    TooLargeError,
    VoxfleetError,
)

MAX_JSON_BYTES = 512 << 10
"""For an event's header, and again for its data. The longest text to speak fits."""
_PIECE_BYTES = 64 << 10
_EVENTS_PER_TURN = 32
_LINGER_S = 2


class ClientGoneError(Exception):
    pass


class Connection(asyncio.StreamReaderProtocol):
    def __init__(self, settings: Settings, on_open: Callable[["Connection"], None]) -> None:
        self._reader = asyncio.StreamReader(MAX_JSON_BYTES)
        super().__init__(self._reader, self._opened)
        self.settings = settings
        """Each request replaces them with its key's."""
        self.address = ""
        self.is_busy = False
        """It has a request in progress."""
        self._on_open = on_open
        self._gone = asyncio.Event()
        self._unread_bytes = 0
        self._event_count = 0

    def _opened(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._writer = writer
        writer.transport.set_write_buffer_limits(0)  # What `send` has sent survives a close.
        self.address = (writer.get_extra_info("peername") or [""])[0]
        self._on_open(self)

    def eof_received(self) -> bool | None:
        self._gone.set()
        return super().eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        self._gone.set()
        super().connection_lost(exc)

    async def raise_when_gone(self) -> NoReturn:
        await self._gone.wait()
        raise ClientGoneError

    async def receive(self) -> Event:
        """The next event but for pings, without its payload, which `payload` then yields."""
        while Ping.is_type((event := await self._read_event()).type):
            await self.send(Pong(PingData.parse(event.data).text).event())
        return event

    async def payload(self) -> AsyncIterator[bytes]:
        while size := min(self._unread_bytes, _PIECE_BYTES):
            with self._io_errors():
                async with asyncio.timeout(self.settings.stall_timeout_s):
                    piece = await self._reader.readexactly(size)
            self._unread_bytes -= size
            yield piece

    async def send(self, *events: Event) -> None:
        self._write(*events)
        with self._io_errors():
            async with asyncio.timeout(self.settings.stall_timeout_s):
                await self._writer.drain()

    def offer(self, event: Event) -> None:
        """Send an event without waiting, unless the client has fallen behind in reading."""
        if not self._is_backed_up:
            self._write(event)

    async def report(self, error: VoxfleetError) -> None:
        """Send an error as the last event. Clients that predate errors notice only the close."""
        with contextlib.suppress(ClientGoneError, VoxfleetError, OSError):
            async with asyncio.timeout(_LINGER_S):
                await self.send(Error(error.message, error.code).event())
                self._writer.write_eof()
                # A close with unread bytes resets the connection, and the error could be lost.
                while await self._reader.read(_PIECE_BYTES):
                    pass

    def close(self) -> None:
        if self._is_backed_up:  # A plain close would wait for the client to read.
            self._writer.transport.abort()
        else:
            self._writer.close()

    @property
    def _is_backed_up(self) -> bool:
        return self._writer.transport.get_write_buffer_size() > 0

    def _write(self, *events: Event) -> None:
        if self._writer.is_closing():
            raise ClientGoneError
        encoded = io.BytesIO()
        for event in events:
            write_event(event, encoded)
        self._writer.write(encoded.getvalue())

    async def _read_event(self) -> Event:
        async for _ in self.payload():
            pass
        self._event_count += 1
        if not self._event_count % _EVENTS_PER_TURN:
            await asyncio.sleep(0)  # Reading what is buffered never yields to other clients.
        with self._io_errors():
            async with asyncio.timeout(self.settings.stall_timeout_s):
                header = self._parse_header(await self._reader.readuntil(b"\n"))
                data = header.data or {}
                if header.data_length:
                    text = await self._reader.readexactly(header.data_length)
                    data |= parse_json_object(text, "An event's data")
        self._unread_bytes = header.payload_length or 0
        return Event(header.type, data)

    def _parse_header(self, line: bytes) -> Header:
        """No line is ever skipped, so a web page's POST cannot get as far as its body."""
        header = Header.parse(parse_json_object(line, "A Wyoming event's header"))
        if (header.data_length or 0) > MAX_JSON_BYTES:
            raise _too_much_json("data")
        if (header.payload_length or 0) > self.settings.max_upload_mb * MB:
            raise too_large("max_upload_mb", self.settings.max_upload_mb)
        return header

    @contextlib.contextmanager
    def _io_errors(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            seconds = self.settings.stall_timeout_s
            message = f"The client stalled for {seconds:g} s (stall_timeout_s)."
            raise RequestTimeoutError(message) from None
        except asyncio.LimitOverrunError:
            raise _too_much_json("header") from None
        except (asyncio.IncompleteReadError, OSError):
            raise ClientGoneError from None


def _too_much_json(part: str) -> TooLargeError:
    return TooLargeError(f"An event's {part} may take up to {MAX_JSON_BYTES >> 10} KB.")


def out_of_order(event: Event, awaited: str) -> InvalidRequestError:
    return InvalidRequestError(f"{event.type} came before the last request's {awaited}.")
