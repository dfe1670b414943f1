"""Messages that wait to cross a socket, in either direction."""

import asyncio
import sys
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Generic, NoReturn, TypeVar

T = TypeVar("T", str, bytes)


class Mailbox(Generic[T]):
    """`put` never waits. A producer that must be held back calls `drain`."""

    def __init__(self) -> None:
        self._messages: deque[T] = deque()
        self._bytes = 0
        self._filled = asyncio.Event()
        self._shrunk = asyncio.Event()

    def put(self, message: T) -> None:
        self._messages.append(message)
        self._bytes += sys.getsizeof(message)
        self._filled.set()

    async def drain(self, down_to_bytes: int = 0) -> None:
        while self._bytes > down_to_bytes:
            self._shrunk.clear()
            await self._shrunk.wait()

    async def deliver(self, take: Callable[[T], Awaitable[None]]) -> NoReturn:
        while True:
            await self._filled.wait()
            while self._messages:
                size = sys.getsizeof(self._messages[0])
                await take(self._messages.popleft())
                self._bytes -= size
                self._shrunk.set()
            self._filled.clear()
