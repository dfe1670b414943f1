"""The messages of a chat, as OpenAI's clients write them."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    ValidationInfo,
    WithJsonSchema,
    model_validator,
)

from voxfleet_gateway.pipelines.converse import joined
from voxfleet_gateway.routes.fields import MOST_TEXT, Name, at_most, check_text_size
from voxfleet_gateway.routes.json_body import from_base64
from voxfleet_shared.chat import Audio, ToolCall, Turn

_MOST_PARTS = 20_000
"""Parts and tool calls, in all the messages."""
_MOST_CLIPS = 1000
_NOT_TEXT = ("role", "type", "data")

_Text = Annotated[str, Field(max_length=MOST_TEXT)]

# Unknown keys are let through here, because clients send back whatever a reply held.


def _decoded(data: object, info: ValidationInfo) -> object:
    """The context is the field to blame."""
    return from_base64(data, info.context or "messages") if isinstance(data, str) else data


class InputAudio(BaseModel):
    """A file in base64. Only headerless audio needs `format`, which is its extension."""

    data: Annotated[
        bytes,
        BeforeValidator(_decoded),
        WithJsonSchema({"type": "string", "contentEncoding": "base64"}),
    ]
    format: Name | None = None

    @property
    def filename(self) -> str:
        return f"audio.{self.format}"


class Part(BaseModel):
    type: Literal["text", "refusal", "input_audio", "audio_embedding"]
    text: _Text | None = None
    refusal: _Text | None = None
    input_audio: InputAudio | None = None
    id: Name | None = None

    @model_validator(mode="after")
    def _has_its_value(self) -> Self:
        name = "id" if self.type == "audio_embedding" else self.type
        if getattr(self, name) is None:
            raise ValueError(f"a part of type '{self.type}' needs '{name}'")
        return self

    @property
    def is_audio(self) -> bool:
        return self.type in ("input_audio", "audio_embedding")


_Parts = Annotated[list[Part], at_most(_MOST_PARTS)]


class _Function(BaseModel):
    name: Name
    arguments: _Text = "{}"


class _Call(BaseModel):
    id: Name = ""
    type: Literal["function"] = "function"
    function: _Function


class _SpokenReply(BaseModel):
    id: Name
    transcript: _Text | None = None


def _as_parts(content: Any) -> Any:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return content


class ChatMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[
        _Parts | None,
        BeforeValidator(_as_parts, json_schema_input_type=_Text | _Parts | None),
        Field(default=None),
    ]
    name: Name | None = None
    tool_calls: Annotated[list[_Call], at_most(_MOST_PARTS)] | None = None
    tool_call_id: Name | None = None
    audio: _SpokenReply | None = None
    function_call: None = None

    @model_validator(mode="after")
    def _suits_its_role(self) -> Self:
        if self.content is None and self.role != "assistant":
            raise ValueError(f"a {self.role} message needs 'content'")
        if self.role != "user" and any(part.is_audio for part in self.content or ()):
            raise ValueError("only a user message may hold audio")
        return self

    def turn(self) -> Turn:
        parts = [Audio() if p.is_audio else getattr(p, p.type) for p in self.content or ()]
        if self.audio and not parts:
            parts = [self.audio.transcript]
        return Turn(
            role="system" if self.role == "developer" else self.role,
            parts=joined(parts),
            name=self.name,
            tool_call_id=self.tool_call_id,
            tool_calls=tuple(
                ToolCall(id=call.id, **call.function.model_dump()) for call in self.tool_calls or ()
            ),
        )


def _within_totals(messages: Any) -> Any:
    """Before a model is built for each part."""
    given = [it for it in messages if isinstance(it, dict)] if isinstance(messages, list) else []
    lists = (message.get(name) for message in given for name in ("content", "tool_calls"))
    parts = [part for each in lists if isinstance(each, list) for part in each]
    if len(parts) > _MOST_PARTS:
        raise ValueError(f"may hold {_MOST_PARTS:,} parts and tool calls in all")
    kinds = (part.get("type") for part in parts if isinstance(part, dict))
    if sum(kind in ("input_audio", "audio_embedding") for kind in kinds) > _MOST_CLIPS:
        raise ValueError(f"may hold {_MOST_CLIPS:,} clips in all")
    check_text_size(_characters(given), MOST_TEXT, "messages")
    return messages


def _characters(value: Any) -> int:
    if isinstance(value, dict):
        return sum(_characters(it) for name, it in value.items() if name not in _NOT_TEXT)
    if isinstance(value, list):
        return sum(map(_characters, value))
    return len(value) if isinstance(value, str) else 0


Messages = Annotated[
    list[ChatMessage], Field(min_length=1), at_most(10_000), BeforeValidator(_within_totals)
]
