"""A reply as a chat completion, whole or in chunks."""

import itertools
import secrets
import time
from collections.abc import AsyncIterator, Sequence
from typing import Any

from voxfleet_shared.chat import ChatPiece, ChosenToken, ToolCall
from voxfleet_shared.messages import Ending

Json = dict[str, Any]


async def completion(pieces: AsyncIterator[ChatPiece], model: str, with_logprobs: bool) -> Json:
    whole = [piece async for piece in pieces]
    ending = whole[-1].ending
    assert ending
    calls = [_call(call) for piece in whole for call in piece.tool_calls]
    content = "".join(piece.content for piece in whole)
    extras = {"tool_calls": calls, "reasoning_content": "".join(p.reasoning for p in whole)}
    message = {"role": "assistant", "content": None if calls and not content else content}
    tokens = [token for piece in whole for token in piece.logprobs]
    choice = {
        "index": 0,
        "message": message | {"refusal": None} | _present(extras),
        "logprobs": _logprobs(tokens) if with_logprobs else None,
        "finish_reason": _finish_reason(ending, bool(calls)),
    }
    return _head("chat.completion", model) | {"choices": [choice], "usage": _usage(ending)}


async def chunks(
    pieces: AsyncIterator[ChatPiece], model: str, with_usage: bool
) -> AsyncIterator[Json | str]:
    head = _head("chat.completion.chunk", model) | ({"usage": None} if with_usage else {})

    def chunk(delta: Json, logprobs: Json | None = None, reason: str | None = None) -> Json:
        choice = {"index": 0, "delta": delta, "logprobs": logprobs, "finish_reason": reason}
        return head | {"choices": [choice]}

    call_numbers, has_called, has_begun = itertools.count(), False, False
    async for piece in pieces:
        if not has_begun:  # Not sooner, so that a prompt that is refused gets its status.
            has_begun = True
            yield chunk({"role": "assistant", "content": ""})
        calls = [{"index": next(call_numbers)} | _call(call) for call in piece.tool_calls]
        has_called |= bool(calls)
        news = {"reasoning_content": piece.reasoning, "content": piece.content, "tool_calls": calls}
        if _present(news) or piece.logprobs:
            yield chunk(_present(news), _logprobs(piece.logprobs) if piece.logprobs else None)
        if piece.ending:
            yield chunk({}, reason=_finish_reason(piece.ending, has_called))
            if with_usage:
                yield head | {"choices": [], "usage": _usage(piece.ending)}
    yield "[DONE]"


def _head(kind: str, model: str) -> Json:
    reply_id = f"chatcmpl-{secrets.token_hex(12)}"
    return {"id": reply_id, "object": kind, "created": int(time.time()), "model": model}


def _present(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value}


def _call(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": f"call_{secrets.token_hex(12)}", "type": "function", "function": function}


def _logprobs(tokens: Sequence[ChosenToken]) -> Json:
    return {"content": [token.model_dump() for token in tokens], "refusal": None}


def _finish_reason(ending: Ending, has_called: bool) -> str:
    return "length" if ending.cut_off else "tool_calls" if has_called else "stop"


def _usage(ending: Ending) -> Json:
    return {
        "prompt_tokens": ending.prompt_tokens,
        "completion_tokens": ending.output_tokens,
        "total_tokens": ending.prompt_tokens + ending.output_tokens,
        "prompt_tokens_details": {"audio_tokens": ending.audio_tokens},
    }
