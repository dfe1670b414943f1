"""A reply as a chat completion, whole or in chunks."""

import asyncio
import base64
import contextlib
import secrets
import tempfile
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, cast

from fastapi import Response
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic_core import to_json

from voxfleet_gateway.api.responses import base64_parts, with_warnings
from voxfleet_gateway.audio.encoding import AudioFormat, FileEncoder, StreamEncoder
from voxfleet_gateway.audio.levels import Samples
from voxfleet_gateway.storage.records import Record, RecordStore
from voxfleet_gateway.storage.volume import Volume
from voxfleet_gateway.tts.voices.selection import VoiceSelection
from voxfleet_shared.chat import ChatDelta, ChosenToken, ToolCall

Json = dict[str, Any]
Events = AsyncIterator[ChatDelta | Samples]

_BLOCK_BYTES = 3 << 18
"""A multiple of three, so that the blocks' base64 can be joined."""


@dataclass(frozen=True)
class SpokenReply:
    id: str
    format: AudioFormat
    shelf: RecordStore
    cast: VoiceSelection
    volume: Volume

    async def keep(self, pieces: Sequence[ChatDelta]) -> int:
        """So that a later turn can name it by its id. Returns when that expires."""
        record = await self.shelf.add(Record(self.id, {"transcript": _content(pieces)}))
        return int(record.fields["expires_at"])


async def completion(
    events: Events,
    model: str,
    with_logprobs: bool,
    spoken: SpokenReply | None,
    resources: contextlib.AsyncExitStack,
) -> Response:
    """Sound and logprobs can run to hundreds of megabytes, so they are written out as they come."""
    pieces: list[ChatDelta] = []
    tokens, sound, writer = _Bulk(resources, "[]"), _Bulk(resources, '""', in_base64=True), None
    async for event in events:
        if isinstance(event, ChatDelta):
            pieces.append(_without_logprobs(event))
            for token in event.logprobs:
                tokens.file.write(b"," * bool(tokens.file.tell()) + to_json(token))
        elif spoken:
            writer = writer or FileEncoder(spoken.format, sound.file)
            if sound.file.tell() > _BLOCK_BYTES:
                await asyncio.to_thread(spoken.volume.check_temporary_room, event.nbytes)
            await asyncio.to_thread(writer.write, event)
    calls = [_call(call) for piece in pieces for call in piece.tool_calls]
    content = _content(pieces)
    message: Json = {"role": "assistant", "content": content or (None if calls else "")}
    if spoken and writer:
        writer.close()
        audio = {"id": spoken.id, "data": sound.marker, "transcript": content}
        message |= {"content": None, "audio": audio | {"expires_at": await spoken.keep(pieces)}}
    extras = {"tool_calls": calls, "reasoning_content": "".join(p.reasoning for p in pieces)}
    choice = {
        "index": 0,
        "message": message | {"refusal": None} | _present(extras),
        "logprobs": {"content": tokens.marker, "refusal": None} if with_logprobs else None,
        "finish_reason": _finish_reason(pieces),
    }
    reply = _head("chat.completion", model) | {"choices": [choice], "usage": _usage(pieces)}
    reply |= spoken.cast.warnings if spoken else {}
    if not (writer or with_logprobs):
        return JSONResponse(reply)
    parts = tokens.spliced_into(sound.spliced_into([to_json(reply)]))
    response = StreamingResponse(parts, media_type="application/json")
    return with_warnings(response, [each.code for each in spoken.cast.notices] if spoken else [])


class _Bulk:
    """A value of a JSON reply, kept in a file. A marker stands in for it until it is sent."""

    def __init__(
        self, resources: contextlib.AsyncExitStack, brackets: str, in_base64: bool = False
    ) -> None:
        self.marker = secrets.token_hex(16)
        spool = tempfile.SpooledTemporaryFile(_BLOCK_BYTES)  # noqa: SIM115
        self.file = cast(BinaryIO, resources.enter_context(spool))
        self._brackets, self._in_base64 = brackets.encode(), in_base64

    def spliced_into(self, parts: Iterable[bytes]) -> Iterator[bytes]:
        for part in parts:
            before, marker, after = part.partition(to_json(self.marker))
            if marker:
                yield before + self._brackets[:1]
                self.file.seek(0)
                while block := self.file.read(_BLOCK_BYTES):
                    yield base64.b64encode(block) if self._in_base64 else block
            yield self._brackets[1:] + after if marker else part


async def chunks(
    events: Events, model: str, with_usage: bool, spoken: SpokenReply | None
) -> AsyncIterator[Json | str]:
    head = _head("chat.completion.chunk", model) | ({"usage": None} if with_usage else {})
    pieces: list[ChatDelta] = []

    def chunk(delta: Json, logprobs: Json | None = None, reason: str | None = None) -> Json:
        choice = {"index": 0, "delta": delta, "logprobs": logprobs, "finish_reason": reason}
        return head | {"choices": [choice]}

    call_count = 0
    async for event in _encoded(events, spoken.format) if spoken else events:
        if isinstance(event, ChatDelta):
            if not pieces:  # Not sooner, so that a prompt that is refused gets its status.
                yield chunk({"role": "assistant", "content": None if spoken else ""})
            pieces.append(_without_logprobs(event))
            delta = _delta(event, call_count, spoken)
            call_count += len(event.tool_calls)
            if delta or event.logprobs:
                yield chunk(delta, _logprobs(event.logprobs) if event.logprobs else None)
        elif spoken:
            yield chunk({"audio": {"id": spoken.id, "data": event}})
    if spoken and _content(pieces):
        yield chunk({"audio": {"expires_at": await spoken.keep(pieces)}})
    yield chunk({}, reason=_finish_reason(pieces)) | (spoken.cast.warnings if spoken else {})
    if with_usage:
        yield head | {"choices": [], "usage": _usage(pieces)}
    yield "[DONE]"


async def _encoded(events: Events, format: AudioFormat) -> AsyncIterator[ChatDelta | str]:
    encoder = None
    async for event in events:
        if isinstance(event, ChatDelta):
            yield event
        else:
            encoder = encoder or StreamEncoder(format)
            for part in base64_parts(await asyncio.to_thread(encoder.feed, event)):
                yield part
    for part in base64_parts(encoder.finish() if encoder else b""):
        yield part


def _delta(piece: ChatDelta, calls_before: int, spoken: SpokenReply | None) -> Json:
    calls = [{"index": n} | _call(call) for n, call in enumerate(piece.tool_calls, calls_before)]
    text: Json = {"content": piece.content}
    if spoken and piece.content:
        text = {"audio": {"id": spoken.id, "transcript": piece.content}}
    return _present({"reasoning_content": piece.reasoning, **text, "tool_calls": calls})


def _without_logprobs(piece: ChatDelta) -> ChatDelta:
    return piece.model_copy(update={"logprobs": (), "tokens": ()}) if piece.logprobs else piece


def _head(kind: str, model: str) -> Json:
    reply_id = f"chatcmpl-{secrets.token_hex(12)}"
    return {"id": reply_id, "object": kind, "created": int(time.time()), "model": model}


def _present(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value}


def _content(pieces: Sequence[ChatDelta]) -> str:
    return "".join(piece.content for piece in pieces)


def _call(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": f"call_{secrets.token_hex(12)}", "type": "function", "function": function}


def _logprobs(tokens: Sequence[ChosenToken]) -> Json:
    return {"content": [token.model_dump() for token in tokens], "refusal": None}


def _finish_reason(pieces: Sequence[ChatDelta]) -> str:
    if (ending := pieces[-1].ending) and ending.cut_off:
        return "length"
    return "tool_calls" if any(piece.tool_calls for piece in pieces) else "stop"


def _usage(pieces: Sequence[ChatDelta]) -> Json:
    ending = pieces[-1].ending
    assert ending
    return {
        "prompt_tokens": ending.prompt_tokens,
        "completion_tokens": ending.output_tokens,
        "total_tokens": ending.prompt_tokens + ending.output_tokens,
        "prompt_tokens_details": {"audio_tokens": ending.audio_tokens},
    }
