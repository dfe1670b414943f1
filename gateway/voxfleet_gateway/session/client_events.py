"""What a client may send."""

import contextlib
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from voxfleet_gateway.schemas.fields import (
    MOST_TEXT,
    Fields,
    Name,
    at_most,
    explaining,
    json_within,
)
from voxfleet_gateway.schemas.json_parsing import from_base64
from voxfleet_gateway.session.options import Json, without_nulls
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.validation import unknown

MOST_ITEMS = 4000
MOST_ITEM_TEXT = MOST_TEXT // 2
"""So that the half of a full history that is kept has room for any item."""
LONGEST_EVENT_ID = 512

_MOST_AUDIO_BYTES = 15 << 20
_MOST_PARTS = 1000


def _decoded(text: object) -> bytes:
    if not isinstance(text, str):
        raise ValueError("should be base64 text")
    try:
        data = from_base64(text, None, "it")
    except InvalidRequestError:
        raise ValueError("is not base64") from None
    if len(data) > _MOST_AUDIO_BYTES:
        raise ValueError(f"an event may hold {_MOST_AUDIO_BYTES >> 20} MiB of audio")
    return data


Id = Annotated[Name, Field(min_length=1)]
_Audio = Annotated[bytes, BeforeValidator(_decoded)]
_Text = Annotated[str, Field(max_length=MOST_ITEM_TEXT)]

_ITEM_FIELDS = {
    "message": ("role", "content"),
    "function_call": ("name", "arguments"),
    "function_call_output": ("call_id", "output"),
    "item_reference": ("id",),
}

# Unknown keys are let through in items, because clients send back what they were shown.


class Content(BaseModel):
    type: Literal["input_text", "input_audio", "output_text", "output_audio", "text", "audio"]
    text: _Text | None = None
    audio: _Audio | None = None
    transcript: _Text | None = None

    @model_validator(mode="after")
    def _holds_something(self) -> Self:
        if self.type.endswith("text") and self.text is None:
            raise ValueError(f"a part of type '{self.type}' needs 'text'")
        if self.type == "input_audio" and not self.audio and self.transcript is None:
            raise ValueError("a part of type 'input_audio' needs 'audio' or 'transcript'")
        return self


class ItemFields(BaseModel):
    type: Literal["message", "function_call", "function_call_output", "item_reference"] = "message"
    id: Id | None = None
    role: Literal["system", "user", "assistant"] | None = None
    content: Annotated[list[Content], at_most(_MOST_PARTS)] | None = None
    call_id: Id | None = None
    name: Name | None = None
    arguments: _Text | None = None
    output: _Text | None = None

    @model_validator(mode="after")
    def _has_its_fields(self) -> Self:
        if missing := [name for name in _ITEM_FIELDS[self.type] if getattr(self, name) is None]:
            raise ValueError(f"an item of type '{self.type}' needs '{missing[0]}'")
        if self.role != "user" and any(part.type == "input_audio" for part in self.content or ()):
            raise ValueError("only a user message may hold input_audio")
        texts = (text for part in self.content or () for text in (part.text, part.transcript))
        if sum(map(len, filter(None, texts))) > MOST_ITEM_TEXT:
            raise ValueError(f"an item may hold {MOST_ITEM_TEXT:,} characters in all")
        return self


class ResponseFields(Fields):
    conversation: Literal["auto", "none"] = "auto"
    input: Annotated[list[ItemFields], at_most(MOST_ITEMS)] | None = None
    read_aloud: bool | None = None
    """Whether `input` is text to speak. If it is not given, the instructions tell."""
    metadata: Annotated[dict[str, Any], Field(max_length=64), json_within(64)] | None = None
    # These replace the session's, and are checked as those are.
    audio: Any = None
    instructions: Any = None
    max_output_tokens: Any = None
    output_modalities: Any = None
    parallel_tool_calls: Any = None
    prompt: Any = None
    reasoning: Any = None
    temperature: Any = None
    tool_choice: Any = None
    tools: Any = None

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, value: Any) -> Any:
        return without_nulls(value) if isinstance(value, dict) else value

    def overrides(self) -> Json:
        names = self.model_fields_set - {"conversation", "input", "read_aloud", "metadata"}
        return {name: getattr(self, name) for name in names}


class ClientEvent(Fields):
    type: Name
    event_id: Annotated[str, Field(max_length=LONGEST_EVENT_ID)] | None = None


class UpdateSession(ClientEvent):
    session: Json


class Append(ClientEvent):
    audio: _Audio


class Commit(ClientEvent):
    pass


class Clear(ClientEvent):
    pass


class CreateItem(ClientEvent):
    item: ItemFields
    previous_item_id: Id | None = None


class RetrieveItem(ClientEvent):
    item_id: Id


class DeleteItem(ClientEvent):
    item_id: Id


class TruncateItem(ClientEvent):
    item_id: Id
    content_index: Annotated[int, Field(ge=0)]
    audio_end_ms: Annotated[int, Field(ge=0, le=2**53)]


class CreateResponse(ClientEvent):
    response: ResponseFields = ResponseFields()


class CancelResponse(ClientEvent):
    response_id: Id | None = None


_KINDS: dict[str, type[ClientEvent]] = {
    "session.update": UpdateSession,
    "input_audio_buffer.append": Append,
    "input_audio_buffer.commit": Commit,
    "input_audio_buffer.clear": Clear,
    "conversation.item.create": CreateItem,
    "conversation.item.retrieve": RetrieveItem,
    "conversation.item.delete": DeleteItem,
    "conversation.item.truncate": TruncateItem,
    "response.create": CreateResponse,
    "response.cancel": CancelResponse,
}


def parse(fields: Json) -> ClientEvent:
    if not isinstance(name := fields.get("type"), str):
        raise InvalidRequestError("The event has no 'type'.", param="type", code="invalid_event")
    if not (kind := _KINDS.get(name)):
        raise InvalidRequestError(unknown("event type", name, _KINDS), param="type")
    with explaining(kind):
        return kind.model_validate(fields)


@contextlib.contextmanager
def within(field: str) -> Iterator[None]:
    """Errors name their parameter from the top of the event."""
    try:
        yield
    except InvalidRequestError as error:
        error.param = f"{field}.{error.param}" if error.param else field
        raise
