"""The state that a session's parts share, and the channel that carries messages out of it."""

import asyncio
import sys
from dataclasses import dataclass, field
from typing import Generic, Self, TypeVar

from voxfleet_gateway.backend import Backend
from voxfleet_gateway.session.config import SessionConfig
from voxfleet_gateway.session.events import EventSink
from voxfleet_gateway.session.history import History
from voxfleet_gateway.session.playback import Playback
from voxfleet_shared.messages import Role

T = TypeVar("T")


@dataclass
class CallContext:
    backend: Backend
    config: SessionConfig
    events: EventSink
    history: History
    tasks: asyncio.TaskGroup
    """All of the call's work, which ends with the call."""
    playback: Playback = field(default_factory=Playback)

    def model_takes_audio(self) -> bool:
        """Whether the session's model reads the user's audio, and so needs no transcript."""
        card = self.config.response.chat_card(self.backend)
        return not self.config.transcribe_only and card is not None and Role.ENCODER in card.roles


class Channel(Generic[T]):
    """A queue for one reader. `put` never waits; a producer applies backpressure with `drain`.

    A message counts as undelivered until the reader asks for the next one.
    """

    def __init__(self) -> None:
        self._messages = asyncio.Queue[T]()
        self._bytes = 0
        self._bytes_being_read = 0
        self._shrunk = asyncio.Event()

    @property
    def size_bytes(self) -> int:
        """Of the undelivered messages."""
        return self._bytes

    def put(self, message: T) -> None:
        self._messages.put_nowait(message)
        self._bytes += sys.getsizeof(message)

    async def drain(self, down_to_bytes: int = 0) -> None:
        while self._bytes > down_to_bytes:
            self._shrunk.clear()
            await self._shrunk.wait()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        self._bytes -= self._bytes_being_read
        self._bytes_being_read = 0
        self._shrunk.set()
        message = await self._messages.get()
        self._bytes_being_read = sys.getsizeof(message)
        return message
