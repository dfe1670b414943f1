"""Every event of OpenAI's Realtime protocol that is served: the client's, then the server's.

Fields that OpenAI does not have are marked as voxfleet's own.
"""

import secrets
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from voxfleet_gateway.schemas.fields import (
    MAX_CONVERSATION_CHARS,
    Fields,
    Name,
    as_invalid_request,
    max_items,
    max_json_size,
)
from voxfleet_gateway.schemas.json_parsing import Json, decode_base64
from voxfleet_gateway.schemas.notices import Notice
from voxfleet_gateway.schemas.realtime_options import drop_nulls
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.messages import TokenLogprob
from voxfleet_shared.validation import describe_unknown

MAX_EVENT_ID_LENGTH = 512

_MAX_INPUT_ITEMS = 4000
_MAX_ITEM_TEXT = MAX_CONVERSATION_CHARS // 2
"""So that the half of a full history that is kept has room for any item."""
_MAX_AUDIO_BYTES = 15 << 20
_MAX_PARTS = 1000


def _decode_audio(text: object) -> bytes:
    if not isinstance(text, str):
        raise ValueError("should be base64 text")
    try:
        data = decode_base64(text, None, "it")
    except InvalidRequestError:
        raise ValueError("is not base64") from None
    if len(data) > _MAX_AUDIO_BYTES:
        raise ValueError(f"an event may hold {_MAX_AUDIO_BYTES >> 20} MiB of audio")
    return data


_Id = Annotated[Name, Field(min_length=1)]
_Audio = Annotated[bytes, BeforeValidator(_decode_audio)]
_Text = Annotated[str, Field(max_length=_MAX_ITEM_TEXT)]

_REQUIRED_ITEM_FIELDS = {
    "message": ("role", "content"),
    "function_call": ("name", "arguments"),
    "function_call_output": ("call_id", "output"),
    "item_reference": ("id",),
}

# The client's events. Items may have unknown keys, because clients send back what they got.


class ContentFields(BaseModel):
    type: Literal["input_text", "input_audio", "output_text", "output_audio", "text", "audio"]
    text: _Text | None = None
    audio: _Audio | None = None
    transcript: _Text | None = None

    @model_validator(mode="after")
    def _check_value(self) -> Self:
        if self.type.endswith("text") and self.text is None:
            raise ValueError(f"a part of type '{self.type}' needs 'text'")
        if self.type == "input_audio" and not self.audio and self.transcript is None:
            raise ValueError("a part of type 'input_audio' needs 'audio' or 'transcript'")
        return self


class ItemFields(BaseModel):
    type: Literal["message", "function_call", "function_call_output", "item_reference"] = "message"
    id: _Id | None = None
    role: Literal["system", "user", "assistant"] | None = None
    content: Annotated[list[ContentFields], max_items(_MAX_PARTS)] | None = None
    call_id: _Id | None = None
    name: Name | None = None
    arguments: _Text | None = None
    output: _Text | None = None

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        if missing := [
            name for name in _REQUIRED_ITEM_FIELDS[self.type] if getattr(self, name) is None
        ]:
            raise ValueError(f"an item of type '{self.type}' needs '{missing[0]}'")
        if self.role != "user" and any(part.type == "input_audio" for part in self.content or ()):
            raise ValueError("only a user message may hold input_audio")
        texts = (text for part in self.content or () for text in (part.text, part.transcript))
        if sum(map(len, filter(None, texts))) > _MAX_ITEM_TEXT:
            raise ValueError(f"an item may hold {_MAX_ITEM_TEXT:,} characters in all")
        return self


class ResponseFields(Fields):
    conversation: Literal["auto", "none"] = "auto"
    input: Annotated[list[ItemFields], max_items(_MAX_INPUT_ITEMS)] | None = None
    read_aloud: bool | None = None
    """voxfleet's own: whether `input` is text to speak. Without it, the instructions decide."""
    metadata: Annotated[dict[str, Any], Field(max_length=64), max_json_size(64)] | None = None
    # These replace the session's, and are checked as those are.
    audio: Any = None
    instructions: Any = None
    max_output_tokens: Any = None
    output_modalities: Any = None
    parallel_tool_calls: Any = None
    prompt: Any = None
    reasoning: Any = None
    temperature: Any = None  # voxfleet's own.
    tool_choice: Any = None
    tools: Any = None

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, value: Any) -> Any:
        return drop_nulls(value) if isinstance(value, dict) else value

    def overrides(self) -> Json:
        names = self.model_fields_set - {"conversation", "input", "read_aloud", "metadata"}
        return {name: getattr(self, name) for name in names}


class ClientEvent(Fields):
    type: Name
    event_id: Annotated[str, Field(max_length=MAX_EVENT_ID_LENGTH)] | None = None


class SessionUpdateEvent(ClientEvent):
    session: Json


class AudioAppendEvent(ClientEvent):
    audio: _Audio


class AudioCommitEvent(ClientEvent):
    pass


class AudioClearEvent(ClientEvent):
    pass


class ItemCreateEvent(ClientEvent):
    item: ItemFields
    previous_item_id: _Id | None = None


class ItemRetrieveEvent(ClientEvent):
    item_id: _Id


class ItemDeleteEvent(ClientEvent):
    item_id: _Id


class ItemTruncateEvent(ClientEvent):
    item_id: _Id
    content_index: Annotated[int, Field(ge=0)]
    audio_end_ms: Annotated[int, Field(ge=0, le=2**53)]


class ResponseCreateEvent(ClientEvent):
    response: ResponseFields = ResponseFields()


class ResponseCancelEvent(ClientEvent):
    response_id: _Id | None = None


_CLIENT_EVENTS: dict[str, type[ClientEvent]] = {
    "session.update": SessionUpdateEvent,
    "input_audio_buffer.append": AudioAppendEvent,
    "input_audio_buffer.commit": AudioCommitEvent,
    "input_audio_buffer.clear": AudioClearEvent,
    "conversation.item.create": ItemCreateEvent,
    "conversation.item.retrieve": ItemRetrieveEvent,
    "conversation.item.delete": ItemDeleteEvent,
    "conversation.item.truncate": ItemTruncateEvent,
    "response.create": ResponseCreateEvent,
    "response.cancel": ResponseCancelEvent,
}


def parse_client_event(fields: Json) -> ClientEvent:
    if not isinstance(name := fields.get("type"), str):
        raise InvalidRequestError("The event has no 'type'.", param="type", code="invalid_event")
    if not (kind := _CLIENT_EVENTS.get(name)):
        raise InvalidRequestError(
            describe_unknown("event type", name, _CLIENT_EVENTS), param="type"
        )
    with as_invalid_request(kind):
        return kind.model_validate(fields)


# What the server's events hold. A None is sent as null, unless its field is `_OMIT_NONE`.

_OMIT_NONE = Field(exclude_if=lambda value: value is None)


class RealtimeError(BaseModel):
    message: str
    type: str
    param: str | None
    code: str | None


class EventError(RealtimeError):
    event_id: str | None
    """The client's event that caused it."""


class TextContent(BaseModel):
    type: Literal["input_text", "output_text", "text"]
    text: str


class AudioContent(BaseModel):
    type: Literal["input_audio", "output_audio", "audio"]
    transcript: str | None


class ItemResource(BaseModel):
    """It has only the fields of its type."""

    id: str
    object: Literal["realtime.item"] = "realtime.item"
    type: Literal["message", "function_call", "function_call_output"]
    status: Literal["in_progress", "completed", "incomplete"]
    role: Annotated[Literal["system", "user", "assistant"] | None, _OMIT_NONE] = None
    content: Annotated[list[TextContent | AudioContent] | None, _OMIT_NONE] = None
    call_id: Annotated[str | None, _OMIT_NONE] = None
    name: Annotated[str | None, _OMIT_NONE] = None
    arguments: Annotated[str | None, _OMIT_NONE] = None
    output: Annotated[str | None, _OMIT_NONE] = None


ResponseStatus = Literal["in_progress", "completed", "incomplete", "cancelled", "failed"]
StatusReason = Literal["max_output_tokens", "turn_detected", "client_cancelled"]


class StatusDetails(BaseModel):
    type: ResponseStatus
    reason: Annotated[StatusReason | None, _OMIT_NONE] = None
    error: Annotated[RealtimeError | None, _OMIT_NONE] = None


class ResponseUsage(BaseModel):
    total_tokens: int
    input_tokens: int
    output_tokens: int
    input_token_details: dict[Literal["text_tokens", "audio_tokens", "cached_tokens"], int]
    output_token_details: dict[Literal["text_tokens", "audio_tokens"], int]


class ResponseResource(BaseModel):
    id: str
    object: Literal["realtime.response"] = "realtime.response"
    status: ResponseStatus = "in_progress"
    status_details: StatusDetails | None = None
    conversation_id: str | None
    output: list[ItemResource] = []
    output_modalities: list[Literal["text", "audio"]]
    max_output_tokens: int | Literal["inf"]
    audio: dict[Literal["output"], dict[Literal["format", "voice"], Any]]
    metadata: Json | None
    usage: ResponseUsage | None = None
    latency_ms: Annotated[dict[str, int] | None, _OMIT_NONE] = None
    """voxfleet's own."""
    warnings: Annotated[list[Notice] | None, _OMIT_NONE] = None
    """voxfleet's own."""


class AudioDuration(BaseModel):
    type: Literal["duration"] = "duration"
    seconds: float


# The server's events. Those with the same fields share a class.


class ServerEvent(BaseModel):
    type: str
    event_id: str = Field(default_factory=lambda: f"event_{secrets.token_hex(12)}")


class ErrorEvent(ServerEvent):
    type: Literal["error"] = "error"
    error: EventError


class SessionStateEvent(ServerEvent):
    type: Literal["session.created", "session.updated"]
    session: Json
    """`SessionOptions.view` writes it."""


class SpeechStartedEvent(ServerEvent):
    type: Literal["input_audio_buffer.speech_started"] = "input_audio_buffer.speech_started"
    audio_start_ms: int
    item_id: str


class SpeechStoppedEvent(ServerEvent):
    type: Literal["input_audio_buffer.speech_stopped"] = "input_audio_buffer.speech_stopped"
    audio_end_ms: int
    item_id: str


class TimeoutTriggeredEvent(ServerEvent):
    type: Literal["input_audio_buffer.timeout_triggered"] = "input_audio_buffer.timeout_triggered"
    audio_start_ms: int
    audio_end_ms: int
    item_id: str


class AudioCommittedEvent(ServerEvent):
    type: Literal["input_audio_buffer.committed"] = "input_audio_buffer.committed"
    item_id: str
    previous_item_id: str | None


class AudioClearedEvent(ServerEvent):
    type: Literal["input_audio_buffer.cleared"] = "input_audio_buffer.cleared"


class ItemStateEvent(ServerEvent):
    type: Literal["conversation.item.added", "conversation.item.done"]
    previous_item_id: str | None
    item: ItemResource


class ItemRetrievedEvent(ServerEvent):
    type: Literal["conversation.item.retrieved"] = "conversation.item.retrieved"
    item: ItemResource


class ItemDeletedEvent(ServerEvent):
    type: Literal["conversation.item.deleted"] = "conversation.item.deleted"
    item_id: str


class ItemTruncatedEvent(ServerEvent):
    type: Literal["conversation.item.truncated"] = "conversation.item.truncated"
    item_id: str
    content_index: int
    audio_end_ms: int


class _InputContentEvent(ServerEvent):
    item_id: str
    content_index: int


class InputTranscriptionDeltaEvent(_InputContentEvent):
    type: Literal["conversation.item.input_audio_transcription.delta"]
    delta: str


class InputTranscriptionCompletedEvent(_InputContentEvent):
    type: Literal["conversation.item.input_audio_transcription.completed"]
    transcript: str
    languages: list[dict[Literal["code"], str]]
    usage: AudioDuration
    logprobs: Annotated[list[TokenLogprob] | None, _OMIT_NONE]


class InputTranscriptionFailedEvent(_InputContentEvent):
    type: Literal["conversation.item.input_audio_transcription.failed"]
    error: RealtimeError


class ResponseStateEvent(ServerEvent):
    type: Literal["response.created", "response.done"]
    response: ResponseResource


class _ResponseOutputEvent(ServerEvent):
    response_id: str
    output_index: int


class OutputItemEvent(_ResponseOutputEvent):
    type: Literal["response.output_item.added", "response.output_item.done"]
    item: ItemResource


class _OutputContentEvent(_ResponseOutputEvent):
    item_id: str
    content_index: int = 0


class ContentPartEvent(_OutputContentEvent):
    type: Literal["response.content_part.added", "response.content_part.done"]
    part: TextContent | AudioContent


class OutputDeltaEvent(_OutputContentEvent):
    type: Literal[
        "response.output_audio.delta",
        "response.output_audio_transcript.delta",
        "response.output_text.delta",
    ]
    delta: str
    """Text, or audio in base64."""


class OutputAudioDoneEvent(_OutputContentEvent):
    type: Literal["response.output_audio.done"] = "response.output_audio.done"


class OutputTranscriptDoneEvent(_OutputContentEvent):
    type: Literal["response.output_audio_transcript.done"] = "response.output_audio_transcript.done"
    transcript: str


class OutputTextDoneEvent(_OutputContentEvent):
    type: Literal["response.output_text.done"] = "response.output_text.done"
    text: str


class _FunctionCallEvent(_ResponseOutputEvent):
    item_id: str
    call_id: str


class ArgumentsDeltaEvent(_FunctionCallEvent):
    type: Literal["response.function_call_arguments.delta"] = (
        "response.function_call_arguments.delta"
    )
    delta: str


class ArgumentsDoneEvent(_FunctionCallEvent):
    type: Literal["response.function_call_arguments.done"] = "response.function_call_arguments.done"
    name: str
    arguments: str
