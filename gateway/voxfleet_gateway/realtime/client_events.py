"""What a client may send."""

import contextlib
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from voxfleet_gateway.realtime.options import Json, without_nulls
from voxfleet_gateway.routes.fields import Fields, explaining
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.validation import unknown

MOST_AUDIO_BYTES = 15 << 20

Id = Annotated[str, Field(min_length=1, max_length=256)]

_ITEM_FIELDS = {
    "message": ("role", "content"),
    "function_call": ("name", "arguments"),
    "function_call_output": ("call_id", "output"),
    "item_reference": ("id",),
}

# Unknown keys are let through in items, because clients send back what they were shown.


class Content(BaseModel):
    type: Literal["input_text", "input_audio", "output_text", "output_audio", "text", "audio"]
    text: str | None = None
    audio: str | None = None
    transcript: str | None = None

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
    content: list[Content] | None = None
    call_id: Id | None = None
    name: str | None = None
    arguments: str | None = None
    output: str | None = None

    @model_validator(mode="after")
    def _has_its_fields(self) -> Self:
        if missing := [name for name in _ITEM_FIELDS[self.type] if getattr(self, name) is None]:
            raise ValueError(f"an item of type '{self.type}' needs '{missing[0]}'")
        if self.role != "user" and any(part.type == "input_audio" for part in self.content or ()):
            raise ValueError("only a user message may hold input_audio")
        return self


class ResponseFields(Fields):
    conversation: Literal["auto", "none"] = "auto"
    input: list[ItemFields] | None = None
    metadata: Annotated[dict[str, Any], Field(max_length=64)] | None = None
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
        names = self.model_fields_set - {"conversation", "input", "metadata"}
        return {name: getattr(self, name) for name in names}


class ClientEvent(Fields):
    type: str
    event_id: Annotated[str, Field(max_length=512)] | None = None


class UpdateSession(ClientEvent):
    session: Json


class Append(ClientEvent):
    audio: str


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
