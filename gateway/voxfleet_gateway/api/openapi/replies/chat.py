from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from voxfleet_gateway.schemas.notices import Notice
from voxfleet_shared.chat import ChosenToken

_FinishReason = Literal["stop", "length", "tool_calls"]


class CalledFunction(TypedDict):
    name: str
    arguments: str


class ToolCall(TypedDict):
    id: str
    type: Literal["function"]
    function: CalledFunction


class NumberedToolCall(ToolCall):
    index: int


class ReplyAudio(TypedDict, total=False):
    """A stream sends these apart."""

    id: str
    data: str
    transcript: str
    expires_at: int


class ReplyMessage(TypedDict):
    role: Literal["assistant"]
    content: str | None
    refusal: None
    reasoning_content: NotRequired[str]
    tool_calls: NotRequired[list[ToolCall]]
    audio: NotRequired[ReplyAudio]


class ReplyDelta(TypedDict, total=False):
    role: Literal["assistant"]
    content: str | None
    reasoning_content: str
    tool_calls: list[NumberedToolCall]
    audio: ReplyAudio


class ChatLogprobs(TypedDict):
    content: list[ChosenToken]
    refusal: None


class _Choice(TypedDict):
    index: Literal[0]
    logprobs: ChatLogprobs | None


class WholeChoice(_Choice):
    message: ReplyMessage
    finish_reason: _FinishReason


class ChunkChoice(_Choice):
    delta: ReplyDelta
    finish_reason: _FinishReason | None


class PromptDetails(TypedDict):
    audio_tokens: int


class ChatUsage(TypedDict):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_tokens_details: PromptDetails


class _Head(TypedDict):
    id: str
    created: int
    model: str
    warnings: NotRequired[list[Notice]]


class ChatCompletion(_Head):
    object: Literal["chat.completion"]
    choices: list[WholeChoice]
    usage: ChatUsage


class ChatChunk(_Head):
    object: Literal["chat.completion.chunk"]
    choices: list[ChunkChoice]
    usage: NotRequired[ChatUsage | None]


class Embedding(TypedDict):
    id: str
    object: Literal["audio.embedding"]
    model: str
    tokens: int
    dim: int
    expires_at: int


class ClientSecret(TypedDict):
    """`session` is as in the event `session.created`."""

    value: str
    expires_at: int
    session: dict[str, Any]
