"""The server's events, on their way to one client."""

import asyncio
import json
import secrets
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, NoReturn


def new_id(prefix: str) -> str:
    """Clients refuse to send back one of more than 32 characters."""
    return f"{prefix}_{secrets.token_hex(12)}"


class Outbox:
    """`emit` never waits, so events leave in the order of what they tell."""

    def __init__(self) -> None:
        self._messages: deque[str] = deque()
        self._characters = 0
        self._filled = asyncio.Event()
        self._shrunk = asyncio.Event()

    def emit(self, type: str, /, **fields: Any) -> None:
        message = json.dumps({"type": type, "event_id": new_id("event"), **fields})
        self._messages.append(message)
        self._characters += len(message)
        self._filled.set()

    async def drain(self, down_to: int = 0) -> None:
        """Wait until at most so many characters are unsent."""
        while self._characters > down_to:
            self._shrunk.clear()
            await self._shrunk.wait()

    async def deliver(self, send: Callable[[str], Awaitable[None]]) -> NoReturn:
        while True:
            await self._filled.wait()
            while self._messages:
                await send(self._messages[0])
                self._characters -= len(self._messages.popleft())
                self._shrunk.set()
            self._filled.clear()
