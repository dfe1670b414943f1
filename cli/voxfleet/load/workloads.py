"""The workloads: transcription, speech and chat over HTTP, and Realtime calls.

All are streamed, so that time to first token and time to first audio can be measured.
"""

import asyncio
import base64
import contextlib
import functools
import json
import random
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any, Generic, NamedTuple, TypeVar

import httpx2
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from voxfleet.client import error_message, response_error
from voxfleet.load.generator import (
    PreparedRequest,
    RequestFailure,
    RequestResult,
    RequestSuccess,
    Workload,
    WorkloadKind,
    sleep_until,
)
from voxfleet.load.inputs import InputClip, add_random_prefix
from voxfleet_gateway.audio.encoding import bytes_per_second
from voxfleet_shared.concurrency import background_tasks
from voxfleet_shared.errors import VoxfleetError
from voxfleet_shared.formats import AudioFormat

T = TypeVar("T")
Json = dict[str, Any]

_UNDERRUN_TOLERANCE_S = 0.05
_BYTES_PER_SECOND = bytes_per_second(AudioFormat.PCM)
_PACKET_S = 0.02
_PACKET_BYTES = round(_BYTES_PER_SECOND * _PACKET_S)
_MAX_LEADING_SILENCE_PACKETS = 100
"""Each caller waits a random time before speaking, so that the turns do not all end together."""
_SILENCE_MS = 500
_VAD = {"type": "server_vad", "silence_duration_ms": _SILENCE_MS, "interrupt_response": False}
_TURN_END_TIMEOUT_S = 30
_INSTRUCTIONS = "You are on the telephone. Answer briefly."


@dataclass
class Playback:
    """Simulates a player that starts with the first audio, to detect buffer underruns."""

    bytes_per_second: int
    seconds: float = 0
    started: float | None = None
    until: float = 0
    underrun: bool = False

    def add(self, size_bytes: int) -> None:
        now, seconds = time.monotonic(), size_bytes / self.bytes_per_second
        if self.started is None:
            self.started = self.until = now
        self.underrun |= now > self.until + _UNDERRUN_TOLERANCE_S
        self.until = max(self.until, now) + seconds
        self.seconds += seconds


class _StreamStats(NamedTuple):
    first_output: float
    amount: float
    underrun: bool = False


_StreamReader = Callable[[httpx2.Response], Awaitable[_StreamStats]]


@dataclass(frozen=True)
class _FleetWorkload(Generic[T]):
    client: httpx2.AsyncClient
    fields: Json
    inputs: Iterator[T]
    vary: bool = True

    def _vary_text(self, text: str) -> str:
        return add_random_prefix(text) if self.vary else text

    async def _vary_clip(self, clip: InputClip) -> InputClip:
        return await asyncio.to_thread(clip.varied) if self.vary else clip

    def _post(self, route: str, read: _StreamReader, **body: Any) -> PreparedRequest:
        request = self.client.build_request("POST", route, **body)

        async def send(due: float) -> RequestResult:
            try:
                response = await self.client.send(request, stream=True)
                async with contextlib.aclosing(response):
                    if not response.is_success:
                        await response.aread()
                        status, message = response.status_code, response_error(response).message
                        return RequestFailure.from_status(status, message, response.headers)
                    first_output, amount, underrun = await read(response)
            except VoxfleetError as error:
                return RequestFailure(error.message)
            except httpx2.HTTPError as error:
                return RequestFailure(repr(error))
            steps = server_timing(response.headers.get("server-timing", ""))
            return RequestSuccess(due, first_output, time.monotonic(), amount, steps, underrun)

        return send


class TranscriptionWorkload(_FleetWorkload[InputClip]):
    unit = "audio seconds"

    async def prepare(self) -> PreparedRequest:
        clip = await self._vary_clip(next(self.inputs))

        async def read(response: httpx2.Response) -> _StreamStats:
            events = [(time.monotonic(), event["type"]) async for event in _sse_events(response)]
            if not events or events[-1][1] != "transcript.text.done":
                raise VoxfleetError("the transcript ended early")
            return _StreamStats(events[0][0], clip.seconds)

        form = {"data": self.fields | {"stream": "true"}, "files": {"file": (clip.name, clip.data)}}
        return self._post("/v1/audio/transcriptions", read, **form)


class SpeechWorkload(_FleetWorkload[str]):
    unit = "audio seconds"

    async def prepare(self) -> PreparedRequest:
        body = self.fields | {"input": self._vary_text(next(self.inputs))}
        return self._post("/v1/audio/speech", self._read, json=body)

    async def _read(self, response: httpx2.Response) -> _StreamStats:
        playback = Playback(bytes_per_second(AudioFormat(self.fields["response_format"])))
        async for part in response.aiter_bytes():
            playback.add(len(part))
        if playback.started is None:
            raise VoxfleetError("the reply had no audio")
        return _StreamStats(playback.started, playback.seconds, playback.underrun)


class ChatWorkload(_FleetWorkload[str | InputClip]):
    unit = "tokens"

    async def prepare(self) -> PreparedRequest:
        body = self.fields | {
            "messages": [{"role": "user", "content": await self._content(next(self.inputs))}],
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        return self._post("/v1/chat/completions", self._read, json=body)

    async def _content(self, prompt: str | InputClip) -> str | list[Json]:
        if isinstance(prompt, str):
            return self._vary_text(prompt)
        data = base64.b64encode((await self._vary_clip(prompt)).data).decode()
        return [{"type": "input_audio", "input_audio": {"data": data}}]

    async def _read(self, response: httpx2.Response) -> _StreamStats:
        """The first chunk marks the first token, since the gateway sends nothing before it."""
        chunks = [(time.monotonic(), chunk.get("usage")) async for chunk in _sse_events(response)]
        if not chunks or not (usage := chunks[-1][1]):
            raise VoxfleetError("the reply ended early")
        return _StreamStats(chunks[0][0], usage["completion_tokens"])


def server_timing(header: str) -> dict[str, float]:
    return {step: float(ms) for step, ms in re.findall(r"([\w-]+);dur=(\d+\.?\d*)", header)}


async def _sse_events(response: httpx2.Response) -> AsyncIterator[Json]:
    async for line in response.aiter_lines():
        if line.startswith("data: {"):
            if error := (event := json.loads(line.removeprefix("data: "))).get("error"):
                raise VoxfleetError(error["message"])
            yield event


class CallWorkload(_FleetWorkload[InputClip]):
    """Calls of one turn: the caller speaks in real time, plays the whole reply, and hangs up.

    The clips are at 24 kHz. Of the client, only the address, key and timeout are used.
    """

    unit = "call seconds"

    async def prepare(self) -> PreparedRequest:
        silence = bytes(_PACKET_BYTES * random.randrange(_MAX_LEADING_SILENCE_PACKETS))
        clip = await self._vary_clip(next(self.inputs))
        return functools.partial(self._call, silence + clip.samples.tobytes())

    async def _call(self, pcm: bytes, _due: float) -> RequestResult:
        """Latencies are measured from the end of the caller's speech."""
        try:
            async with asyncio.timeout(self.client.timeout.read), self._connect() as socket:
                update = {"type": "session.update", "session": self._session()}
                await _send(socket, json.dumps(update))
                return await _CallTurn(socket, pcm).run()
        except InvalidStatus as error:
            response = error.response
            message = error_message(bytes(response.body), "the socket was not accepted")
            return RequestFailure.from_status(response.status_code, message, response.headers)
        except VoxfleetError as error:
            return RequestFailure(error.message)
        except (WebSocketException, OSError) as error:
            return RequestFailure(f"{type(error).__name__}: {error}")

    def _connect(self) -> connect:
        url = self.client.build_request("GET", "/v1/realtime").url
        url = url.copy_set_param("model", self.fields["model"])
        key = self.client.headers.get("authorization")
        return connect(
            str(url).replace("http", "ws", 1),
            additional_headers={"authorization": key} if key else None,
            proxy=True if self.client.trust_env else None,
            max_size=None,
        )

    def _session(self) -> Json:
        audio_input: Json = {"turn_detection": _VAD}
        if language := self.fields.get("language"):
            audio_input["transcription"] = {"language": language}
        return {
            "type": "realtime",
            "instructions": self._vary_text(_INSTRUCTIONS),
            "max_output_tokens": self.fields["max_tokens"],
            "audio": {"input": audio_input, "output": {"voice": self.fields["voice"]}},
        }


class _CallTurn:
    def __init__(self, socket: ClientConnection, pcm: bytes) -> None:
        self._socket = socket
        self._pcm = pcm
        self._started = time.monotonic()
        self._playback = Playback(_BYTES_PER_SECOND)

    async def run(self) -> RequestSuccess:
        playback = self._playback
        async with background_tasks(self._keep_sending()):
            speech_end = await self._end_of_speech()
            response = (await self._next("response.done"))["response"]
            ended = time.monotonic()
            if response["status"] == "failed":
                raise VoxfleetError(response["status_details"]["error"]["message"])
            if playback.started is None:
                raise VoxfleetError("the reply had no audio")
            await sleep_until(playback.until)
        seconds, steps = time.monotonic() - self._started, response["latency_ms"]
        return RequestSuccess(
            speech_end, playback.started, ended, seconds, steps, playback.underrun
        )

    async def _keep_sending(self) -> None:
        """Send audio in real time, and silence after it, as a microphone does."""
        for number in count():
            await sleep_until(self._started + (number + 1) * _PACKET_S)
            packet = self._pcm[number * _PACKET_BYTES : (number + 1) * _PACKET_BYTES]
            audio = base64.b64encode(packet.ljust(_PACKET_BYTES, b"\0")).decode()
            await _send(self._socket, f'{{"type":"input_audio_buffer.append","audio":"{audio}"}}')

    async def _end_of_speech(self) -> float:
        """Return the time by the caller's clock, so that a lagging gateway's delay is counted."""
        try:
            async with asyncio.timeout(len(self._pcm) / _BYTES_PER_SECOND + _TURN_END_TIMEOUT_S):
                stop = await self._next("input_audio_buffer.speech_stopped")
        except TimeoutError:
            reason = "the call has no speech, or the gateway is far behind"
            raise VoxfleetError(f"no turn ended: {reason}") from None
        self._pcm = b""  # What follows the first pause would be another turn.
        return self._started + float(stop["audio_end_ms"] - _SILENCE_MS) / 1000

    async def _next(self, kind: str) -> Any:
        while (event := json.loads(await self._socket.recv()))["type"] != kind:
            if event["type"] == "error":
                raise VoxfleetError(event["error"]["message"])
            if event["type"] == "response.output_audio.delta":
                self._playback.add(len(base64.b64decode(event["delta"])))
        return event


async def _send(socket: ClientConnection, message: str) -> None:
    """Leave a closed socket for the reader to report, since an unread error event may say why."""
    with contextlib.suppress(ConnectionClosed):
        await socket.send(message)


WORKLOADS: dict[WorkloadKind, Callable[..., Workload]] = {
    WorkloadKind.TRANSCRIPTION: TranscriptionWorkload,
    WorkloadKind.SPEECH: SpeechWorkload,
    WorkloadKind.CHAT: ChatWorkload,
    WorkloadKind.CALL: CallWorkload,
}
