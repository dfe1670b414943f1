"""A Realtime client on the official SDK, which checks every event against the SDK's types."""

import asyncio
import base64
import contextlib
import json
import time
from collections.abc import AsyncIterator, Iterator
from typing import Any

import openai
from openai.resources.realtime.realtime import AsyncRealtimeConnection
from openai.types.realtime import RealtimeServerEvent
from pydantic import TypeAdapter

from voxfleet_gateway.audio.encoding import OUTPUT_RATE
from voxfleet_gateway.audio.samples import Samples, resample
from voxfleet_gateway.audio.wire import WireEncoder, WireFormat
from voxfleet_shared.messages import SAMPLE_RATE

Event = dict[str, Any]

PCM_BYTES_PER_SECOND = 48_000
G711_BYTES_PER_SECOND = 8000

_EVENT: TypeAdapter[Any] = TypeAdapter(RealtimeServerEvent)
_PACKET_S = 0.02
_TIMEOUT_S = 180


class Caller:
    """Keeps every event, with its arrival time in `at`."""

    def __init__(self, connection: AsyncRealtimeConnection) -> None:
        self.connection = connection
        self.events: list[Event] = []
        self.bytes_per_second = PCM_BYTES_PER_SECOND
        self._arrivals: asyncio.Queue[Event] = asyncio.Queue()

    async def send(self, type: str, **fields: Any) -> None:
        await self.connection.send({"type": type, **fields})

    async def next(self, type: str) -> Event:
        """Skips other events, but fails on an error."""
        async with asyncio.timeout(_TIMEOUT_S):
            while (event := await self._arrivals.get())["type"] != type:
                assert event["type"] != "error", event
        return event

    async def update(self, type: str = "realtime", **session: Any) -> Event:
        await self.send("session.update", session={"type": type, **session})
        return (await self.next("session.updated"))["session"]

    async def append(self, sound: bytes) -> None:
        await self.send("input_audio_buffer.append", audio=base64.b64encode(sound).decode())

    async def play(self, sound: bytes, live: bool = False) -> None:
        """Send audio in packets. With `live`, they go at the pace of a microphone."""
        size, began = round(self.bytes_per_second * _PACKET_S), time.monotonic()
        for at in range(0, len(sound), size):
            due = began + (at + size) / self.bytes_per_second
            await asyncio.sleep(due - time.monotonic() if live else 0)
            await self.append(sound[at : at + size])

    async def type_in(self, text: str, role: str = "user", **fields: Any) -> Event:
        await self.send("conversation.item.create", item=message(text, role), **fields)
        return await self.next("conversation.item.done")

    async def respond(self, **response: Any) -> Event:
        await self.send("response.create", response=response)
        return await self.response()

    async def response(self) -> Event:
        return (await self.next("response.done"))["response"]

    async def item(self, item_id: str) -> Event:
        await self.send("conversation.item.retrieve", item_id=item_id)
        return (await self.next("conversation.item.retrieved"))["item"]

    def of(self, type: str, **fields: Any) -> list[Event]:
        return [e for e in self.events if e["type"] == type and fields.items() <= e.items()]

    def sounds(self, response: Event) -> Iterator[tuple[float, bytes]]:
        for event in self.of("response.output_audio.delta", response_id=response["id"]):
            yield event["at"], base64.b64decode(event["delta"])

    def sound(self, response: Event) -> bytes:
        return b"".join(sound for _, sound in self.sounds(response))

    async def read(self) -> None:
        while True:
            text = await self.connection.recv_bytes()
            _EVENT.validate_json(text, strict=True)
            self.events.append(json.loads(text) | {"at": time.monotonic()})
            self._arrivals.put_nowait(self.events[-1])


@contextlib.asynccontextmanager
async def call(url: str, key: str = "unused", **options: Any) -> AsyncIterator[Caller]:
    """`options` are those of the SDK's `connect`."""
    direct = {"websocket_connection_options": {"proxy": None}}
    async with (
        openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=key) as client,
        client.realtime.connect(**direct, **options) as connection,
        asyncio.TaskGroup() as tasks,
    ):
        caller = Caller(connection)
        reading = tasks.create_task(caller.read())
        await caller.next("session.created")
        yield caller
        reading.cancel()


def message(text: str, role: str = "user") -> Event:
    kind = "output_text" if role == "assistant" else "input_text"
    return {"type": "message", "role": role, "content": [{"type": kind, "text": text}]}


def on_the_wire(samples: Samples, format: str = "audio/pcm") -> bytes:
    """Encode 16 kHz samples as a client sends them."""
    return WireEncoder(WireFormat(format)).feed(resample(samples, SAMPLE_RATE, OUTPUT_RATE))


def in_format(format: str) -> Event:
    """A session's `audio`, for both directions."""
    return {side: {"format": {"type": format}} for side in ("input", "output")}
