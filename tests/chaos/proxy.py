"""One process's TCP proxy to Redis, which can be made to fail as a network does."""

import asyncio
import contextlib
import socket
import struct
from asyncio import StreamReader, StreamWriter
from collections.abc import Iterator

from voxfleet_shared.concurrency import race

_BLOCK_BYTES = 1 << 20
_NO_LINGER = struct.pack("ii", 1, 0)


class Proxy:
    url: str

    def __init__(self, redis_socket: str) -> None:
        self._redis_socket = redis_socket
        self._clients: set[StreamWriter] = set()
        self._is_resetting = False
        self._flowing = asyncio.Event()
        self._flowing.set()

    async def start(self) -> None:
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0, limit=_BLOCK_BYTES)
        self.url = f"redis://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    def close(self) -> None:
        self._server.close()

    @contextlib.contextmanager
    def blackholed(self) -> Iterator[None]:
        """Nothing passes, and nobody is told. As with TCP, what was sent arrives afterwards."""
        self._flowing.clear()
        try:
            yield
        finally:
            self._flowing.set()

    @contextlib.contextmanager
    def resetting(self) -> Iterator[None]:
        """Every connection is reset, and so is each new one."""
        self._is_resetting = True
        for client in self._clients:
            _reset(client)
        try:
            yield
        finally:
            self._is_resetting = False

    async def _serve(self, reader: StreamReader, writer: StreamWriter) -> None:
        if self._is_resetting:
            _reset(writer)
            return
        self._clients.add(writer)
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            stack.callback(self._clients.remove, writer)
            stack.callback(writer.close)
            replies, commands = await asyncio.open_unix_connection(self._redis_socket)
            stack.callback(commands.close)
            await race(self._carry(reader, commands), self._carry(replies, writer))

    async def _carry(self, source: StreamReader, sink: StreamWriter) -> None:
        while data := await source.read(_BLOCK_BYTES):
            await self._flowing.wait()
            sink.write(data)
            await sink.drain()
        await self._flowing.wait()


def _reset(client: StreamWriter) -> None:
    with contextlib.suppress(OSError):  # It has just closed.
        client.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _NO_LINGER)
    client.transport.abort()
