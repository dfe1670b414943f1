"""The messages of a chat request, as OpenAI's clients write them."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from voxfleet_gateway.schemas import fields
from voxfleet_gateway.schemas.fields import MAX_CONVERSATION_CHARS, InputAudio, Name, max_items
from voxfleet_shared.chat import AudioPlaceholder, ToolCall, Turn, merge_text_parts

_MAX_PARTS = 20_000
"""Parts and tool calls, in all the messages."""
_MAX_CLIPS = 1000
_NOT_TEXT = ("role", "type", "data")

_Text = Annotated[str, Field(max_length=MAX_CONVERSATION_CHARS)]

# These models ignore unknown keys, because clients send back whatever a reply held.


class MessagePart(BaseModel):
    type: Literal["text", "refusal", "input_audio", "audio_embedding"]
    text: _Text | None = None
    refusal: _Text | None = None
    input_audio: InputAudio | None = None
    id: Name | None = None

    @model_validator(mode="after")
    def _check_value(self) -> Self:
        name = "id" if self.type == "audio_embedding" else self.type
        if getattr(self, name) is None:
            raise ValueError(f"a part of type '{self.type}' needs '{name}'")
        return self

    @property
    def is_audio(self) -> bool:
        return self.type in ("input_audio", "audio_embedding")


_Parts = Annotated[list[MessagePart], max_items(_MAX_PARTS)]


class _MessageFunction(BaseModel):
    name: Name
    arguments: _Text = "{}"


class _MessageToolCall(BaseModel):
    id: Name = ""
    type: Literal["function"] = "function"
    function: _MessageFunction


class _AudioReference(BaseModel):
    id: Name
    transcript: _Text | None = None


def _as_parts(content: Any) -> Any:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


class ChatMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[
        _Parts | None,
        BeforeValidator(_as_parts, json_schema_input_type=_Text | _Parts | None),
        Field(default=None),
    ]
    name: Name | None = None
    tool_calls: Annotated[list[_MessageToolCall], max_items(_MAX_PARTS)] | None = None
    tool_call_id: Name | None = None
    audio: _AudioReference | None = None
    function_call: None = None

    @model_validator(mode="after")
    def _check_role(self) -> Self:
        if self.content is None and self.role != "assistant":
            raise ValueError(f"a {self.role} message needs 'content'")
        if self.role != "user" and any(part.is_audio for part in self.content or ()):
            raise ValueError("only a user message may hold audio")
        return self

    def to_turn(self) -> Turn:
        parts = [
            AudioPlaceholder() if p.is_audio else getattr(p, p.type) for p in self.content or ()
        ]
        if self.audio and not parts:
            parts = [self.audio.transcript]
        return Turn(
            role="system" if self.role == "developer" else self.role,
            parts=merge_text_parts(parts),
            name=self.name,
            tool_call_id=self.tool_call_id,
            tool_calls=tuple(
                ToolCall(id=call.id, **call.function.model_dump()) for call in self.tool_calls or ()
            ),
        )


def _check_totals(messages: Any) -> Any:
    """Runs first, so that no model is built for each part of an oversized request."""
    given = [it for it in messages if isinstance(it, dict)] if isinstance(messages, list) else []
    lists = (message.get(name) for message in given for name in ("content", "tool_calls"))
    parts = [part for each in lists if isinstance(each, list) for part in each]
    if len(parts) > _MAX_PARTS:
        raise ValueError(f"may hold {_MAX_PARTS:,} parts and tool calls in all")
    kinds = (part.get("type") for part in parts if isinstance(part, dict))
    if sum(kind in ("input_audio", "audio_embedding") for kind in kinds) > _MAX_CLIPS:
        raise ValueError(f"may hold {_MAX_CLIPS:,} clips in all")
    fields.check_text_size(_count_characters(given), MAX_CONVERSATION_CHARS, "messages")
    return messages


def _count_characters(value: Any) -> int:
    if isinstance(value, dict):
        return sum(_count_characters(it) for name, it in value.items() if name not in _NOT_TEXT)
    if isinstance(value, list):
        return sum(map(_count_characters, value))
    return len(value) if isinstance(value, str) else 0


Messages = Annotated[
    list[ChatMessage], Field(min_length=1), max_items(10_000), BeforeValidator(_check_totals)
]
