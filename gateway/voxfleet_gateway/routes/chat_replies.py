"""A reply as a chat completion, whole or in chunks."""

import asyncio
import io
import secrets
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Any

from voxfleet_gateway.audio.encoding import AudioFormat, Encoder, encode_whole
from voxfleet_gateway.audio.levels import Samples
from voxfleet_gateway.routes.responses import base64_parts, to_base64
from voxfleet_gateway.storage.shelf import Record, Shelf
from voxfleet_shared.chat import ChatPiece, ChosenToken, ToolCall

Json = dict[str, Any]
Events = AsyncIterator[ChatPiece | Samples]


@dataclass(frozen=True)
class SpokenReply:
    id: str
    format: AudioFormat
    shelf: Shelf

    async def keep(self, pieces: Sequence[ChatPiece]) -> int:
        """So that a later turn can name it by its id. Returns when that expires."""
        record = await self.shelf.add(Record(self.id, {"transcript": _content(pieces)}))
        return int(record.fields["expires_at"])


async def completion(
    events: Events, model: str, with_logprobs: bool, spoken: SpokenReply | None
) -> Json:
    whole = [event async for event in events]
    pieces = [event for event in whole if isinstance(event, ChatPiece)]
    calls = [_call(call) for piece in pieces for call in piece.tool_calls]
    content = _content(pieces)
    message: Json = {"role": "assistant", "content": content or (None if calls else "")}
    if spoken and (blocks := [event for event in whole if not isinstance(event, ChatPiece)]):
        await asyncio.to_thread(encode_whole, spoken.format, blocks, file := io.BytesIO())
        audio = {"id": spoken.id, "data": to_base64(file.getvalue()), "transcript": content}
        message |= {"content": None, "audio": audio | {"expires_at": await spoken.keep(pieces)}}
    extras = {"tool_calls": calls, "reasoning_content": "".join(p.reasoning for p in pieces)}
    tokens = [token for piece in pieces for token in piece.logprobs]
    choice = {
        "index": 0,
        "message": message | {"refusal": None} | _present(extras),
        "logprobs": _logprobs(tokens) if with_logprobs else None,
        "finish_reason": _finish_reason(pieces),
    }
    return _head("chat.completion", model) | {"choices": [choice], "usage": _usage(pieces)}


async def chunks(
    events: Events, model: str, with_usage: bool, spoken: SpokenReply | None
) -> AsyncIterator[Json | str]:
    head = _head("chat.completion.chunk", model) | ({"usage": None} if with_usage else {})
    pieces: list[ChatPiece] = []

    def chunk(delta: Json, logprobs: Json | None = None, reason: str | None = None) -> Json:
        choice = {"index": 0, "delta": delta, "logprobs": logprobs, "finish_reason": reason}
        return head | {"choices": [choice]}

    call_count = 0
    async for event in _encoded(events, spoken.format) if spoken else events:
        if isinstance(event, ChatPiece):
            if not pieces:  # Not sooner, so that a prompt that is refused gets its status.
                yield chunk({"role": "assistant", "content": None if spoken else ""})
            pieces.append(event)
            delta = _delta(event, call_count, spoken)
            call_count += len(event.tool_calls)
            if delta or event.logprobs:
                yield chunk(delta, _logprobs(event.logprobs) if event.logprobs else None)
        elif spoken:
            yield chunk({"audio": {"id": spoken.id, "data": event}})
    if spoken and _content(pieces):
        yield chunk({"audio": {"expires_at": await spoken.keep(pieces)}})
    yield chunk({}, reason=_finish_reason(pieces))
    if with_usage:
        yield head | {"choices": [], "usage": _usage(pieces)}
    yield "[DONE]"


async def _encoded(events: Events, format: AudioFormat) -> AsyncIterator[ChatPiece | str]:
    encoder = None
    async for event in events:
        if isinstance(event, ChatPiece):
            yield event
        else:
            encoder = encoder or Encoder(format)
            for part in base64_parts(await asyncio.to_thread(encoder.feed, event)):
                yield part
    for part in base64_parts(encoder.finish() if encoder else b""):
        yield part


def _delta(piece: ChatPiece, calls_before: int, spoken: SpokenReply | None) -> Json:
    calls = [{"index": n} | _call(call) for n, call in enumerate(piece.tool_calls, calls_before)]
    text: Json = {"content": piece.content}
    if spoken and piece.content:
        text = {"audio": {"id": spoken.id, "transcript": piece.content}}
    return _present({"reasoning_content": piece.reasoning, **text, "tool_calls": calls})


def _head(kind: str, model: str) -> Json:
    reply_id = f"chatcmpl-{secrets.token_hex(12)}"
    return {"id": reply_id, "object": kind, "created": int(time.time()), "model": model}


def _present(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value}


def _content(pieces: Sequence[ChatPiece]) -> str:
    return "".join(piece.content for piece in pieces)


def _call(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": f"call_{secrets.token_hex(12)}", "type": "function", "function": function}


def _logprobs(tokens: Sequence[ChosenToken]) -> Json:
    return {"content": [token.model_dump() for token in tokens], "refusal": None}


def _finish_reason(pieces: Sequence[ChatPiece]) -> str:
    if (ending := pieces[-1].ending) and ending.cut_off:
        return "length"
    return "tool_calls" if any(piece.tool_calls for piece in pieces) else "stop"


def _usage(pieces: Sequence[ChatPiece]) -> Json:
    ending = pieces[-1].ending
    assert ending
    return {
        "prompt_tokens": ending.prompt_tokens,
        "completion_tokens": ending.output_tokens,
        "total_tokens": ending.prompt_tokens + ending.output_tokens,
        "prompt_tokens_details": {"audio_tokens": ending.audio_tokens},
    }
