"""Turns OpenAI's client events into a session's commands. A bad event changes nothing."""

import asyncio
import contextlib
import math
from collections.abc import Iterator, Sequence

from pydantic_core import to_json

from voxfleet_gateway.api.openai.realtime.outbound import (
    Outbox,
    ResponseTag,
    error_event,
    item_resource,
)
from voxfleet_gateway.api.openai.realtime.read_aloud import detect_read_aloud
from voxfleet_gateway.audio.samples import Samples
from voxfleet_gateway.audio.wire import WireDecoder, WireFormat
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.limits import offload
from voxfleet_gateway.schemas import realtime_events as wire
from voxfleet_gateway.schemas.errors import to_voxfleet_error
from voxfleet_gateway.schemas.json_parsing import Json, parse_json_object
from voxfleet_gateway.schemas.notices import Notice
from voxfleet_gateway.schemas.realtime_options import SessionOptions, TranscriptionOptions
from voxfleet_gateway.session import errors
from voxfleet_gateway.session.config import (
    ResponseConfig,
    SessionConfig,
    TranscriptionConfig,
    TurnDetectionConfig,
)
from voxfleet_gateway.session.items import (
    ContentPart,
    FunctionCallItem,
    FunctionOutputItem,
    Item,
    ItemReference,
    MessageItem,
    new_id,
)
from voxfleet_gateway.session.session import CallSession
from voxfleet_gateway.session.turn_detection import MAX_BLOCK_S, MAX_TURN_S
from voxfleet_shared.errors import InvalidRequestError

_MAX_CLIPS = 100
_SILENCE_MS = {"low": 1200, "medium": 500, "auto": 500, "high": 300}
_PARTIAL_INTERVAL_S = {"minimal": 0.3, "low": 0.5, "medium": 0.8, "high": 1.5, "xhigh": 3.0}

_NOISE_REDUCTION = Notice(
    "noise_reduction_ignored", "There is no noise reduction; the models hear the audio as it is."
)
_DELAY = Notice("delay_ignored", "Only a transcription session gives partial results.")
_IDLE_TIMEOUT = Notice("idle_timeout_ignored", "A transcription session has no idle timeout.")

_ERROR_FIELDS: dict[type, tuple[str | None, str]] = {
    errors.BufferEmptyError: (None, "input_audio_buffer_commit_empty"),
    errors.BufferFullError: ("audio", "input_audio_buffer_full"),
    errors.DuplicateItemError: ("item.id", "item_create_duplicate_item_id"),
    errors.PreviousItemNotFoundError: ("previous_item_id", "item_create_invalid_previous_item_id"),
    errors.UnknownFunctionCallError: ("item.call_id", "invalid_tool_call_id"),
    errors.NotTruncatableError: ("item_id", "unsupported_content_type"),
    errors.PartNotFoundError: ("content_index", "invalid_value"),
    errors.ResponseActiveError: (None, "conversation_already_has_active_response"),
    errors.NoActiveResponseError: (None, "response_cancel_not_active"),
    errors.TooManyResponsesError: (None, "too_many_responses"),
}
"""The `param` and `code` of the session's errors. Those of the rest depend on the event."""
_ERROR_FIELDS_BY_EVENT: dict[type, dict[type, tuple[str | None, str]]] = {
    wire.ItemRetrieveEvent: {
        errors.ItemNotFoundError: ("item_id", "item_retrieve_invalid_item_id")
    },
    wire.ItemDeleteEvent: {errors.ItemNotFoundError: ("item_id", "item_delete_invalid_item_id")},
    wire.ItemTruncateEvent: {
        errors.ItemNotFoundError: ("item_id", "item_truncate_invalid_item_id")
    },
    wire.ItemCreateEvent: {
        errors.ItemNotFoundError: ("item.id", "item_not_found"),
        errors.ItemsTooLargeError: ("item", "context_length_exceeded"),
    },
    wire.ResponseCreateEvent: {
        errors.ItemNotFoundError: ("response.input.id", "item_not_found"),
        errors.ItemsTooLargeError: ("response.input", "context_length_exceeded"),
    },
}


class ClientEventHandler:
    def __init__(
        self, backend: Backend, session: CallSession, options: SessionOptions, outbox: Outbox
    ) -> None:
        self._id = new_id("sess")
        self._backend = backend
        self._session = session
        self._options = options
        self._outbox = outbox
        self._decoder = WireDecoder(options.audio.input.format.type)

    def send_created(self, notices: Sequence[Notice]) -> None:
        view = self._options.view(self._id, notices)
        self._outbox.send(wire.SessionStateEvent(type="session.created", session=view))

    async def handle(self, message: bytes) -> None:
        fields: Json = {}

        def parse() -> wire.ClientEvent:
            fields.update(parse_json_object(message, "The event", "invalid_json"))
            return wire.parse_client_event(fields)

        try:
            event = await offload(len(message), parse)
            try:
                await self._dispatch(event, len(message))
            except errors.CommandError as error:
                known = _ERROR_FIELDS | _ERROR_FIELDS_BY_EVENT.get(type(event), {})
                error.param, error.code = known[type(error)]
                raise
        except Exception as error:
            self._outbox.send(error_event(to_voxfleet_error(error), fields.get("event_id")))

    async def _dispatch(self, event: wire.ClientEvent, size: int) -> None:  # noqa: C901
        session, send = self._session, self._outbox.send
        match event:
            case wire.AudioAppendEvent():
                await self._append(event.audio)
            case wire.AudioCommitEvent():
                session.commit_audio()
            case wire.AudioClearEvent():
                session.clear_audio()
                send(wire.AudioClearedEvent())
            case wire.SessionUpdateEvent():
                await self._update(event.session, size)
            case wire.ResponseCreateEvent():
                await self._respond(event.response, size)
            case wire.ResponseCancelEvent():
                session.cancel_response(event.response_id)
            case wire.ItemCreateEvent(previous_item_id=after):
                with within("item"):
                    [item] = await _to_items([event.item], self._decoder.format)
                at_start = after == "root"
                await session.add_item(item, None if at_start else after, at_start)
            case wire.ItemRetrieveEvent():
                send(wire.ItemRetrievedEvent(item=item_resource(session.get_item(event.item_id))))
            case wire.ItemDeleteEvent():
                session.delete_item(event.item_id)
                send(wire.ItemDeletedEvent(item_id=event.item_id))
            case wire.ItemTruncateEvent(item_id=item_id, content_index=index):
                end = session.truncate_item(item_id, index, event.audio_end_ms)
                send(
                    wire.ItemTruncatedEvent(item_id=item_id, content_index=index, audio_end_ms=end)
                )

    async def _append(self, data: bytes) -> None:
        """One event can hold half an hour of audio, which is decoded in even blocks."""
        seconds = self._decoder.format.seconds_in(len(data))
        size = math.ceil(len(data) / math.ceil(seconds / MAX_BLOCK_S)) if data else 1
        blocks = (self._decoder.feed(data[at : at + size]) for at in range(0, len(data), size))
        await self._session.append_audio(blocks, seconds)

    async def _update(self, changes: Json, size: int) -> None:
        with within("session"):
            if changes.get("type") is None:
                message = "A session needs its 'type': 'realtime' or 'transcription'."
                raise InvalidRequestError(message, param="type", code="missing_required_parameter")
            options = await offload(size, lambda: self._options.merge(changes))
            notices = await check_options(self._backend, options)
        self._options = options
        if (format := options.audio.input.format.type) is not self._decoder.format:
            self._decoder = WireDecoder(format)
        self._session.configure(session_config(options))
        view = options.view(self._id, notices)
        self._outbox.send(wire.SessionStateEvent(type="session.updated", session=view))

    async def _respond(self, fields: wire.ResponseFields, size: int) -> None:
        if not self._options.is_conversation:
            message = "A transcription session gives no responses; set its type to 'realtime'."
            raise InvalidRequestError(message, param="type")
        with within("response"):
            options = await offload(size, lambda: self._options.merge(fields.overrides()))
            config = response_config(options, fields.metadata)
            config.offered_tools()  # A bad tool_choice is an error now, and not a failed response.
            if options.audio.input != self._options.audio.input:
                raise InvalidRequestError("Only a session sets the input.", param="audio.input")
            if fields.audio:
                await check_options(self._backend, options)
            cost = 64 * len(options.instructions) * bool(fields.input)  # The patterns are slow.
            source = await offload(cost, lambda: detect_read_aloud(fields, options))
        in_history = fields.conversation == "auto"
        if source:
            self._session.read_aloud(config, source, in_history)
        elif fields.input is None:
            await self._session.respond(config, None, in_history)
        else:
            with within("response.input"):
                items = await _to_items(fields.input, self._decoder.format)
            await self._session.respond(config, items, in_history)


@contextlib.contextmanager
def within(field: str) -> Iterator[None]:
    """Prefix the `param` of any error, so that its path starts at the top of the event."""
    try:
        yield
    except InvalidRequestError as error:
        error.param = f"{field}.{error.param}" if error.param else field
        raise


async def check_options(backend: Backend, options: SessionOptions) -> list[Notice]:
    """Refuse what can never work, and return warnings about what has no effect."""
    config, transcription = session_config(options), options.transcription
    config.check_model(backend)
    notices = []
    if options.audio.input.noise_reduction:
        notices.append(_NOISE_REDUCTION)
    if options.is_conversation and transcription and "delay" in transcription.model_fields_set:
        notices.append(_DELAY)
    if config.transcribe_only and config.turn_detection and config.turn_detection.idle_timeout_ms:
        notices.append(_IDLE_TIMEOUT)
    with within("audio.input.transcription"):
        if transcription and transcription.language and transcription.languages:
            raise InvalidRequestError("Send language or languages, not both.", param="languages")
        notices += await config.check_transcription(backend)
    with within("audio.output"):
        await config.check_voice(backend)
    return notices


def session_config(options: SessionOptions) -> SessionConfig:
    asr = options.transcription or TranscriptionOptions()
    transcription = TranscriptionConfig(
        model=asr.model,
        language=asr.language,
        languages=asr.languages,
        prompt=asr.prompt,
        keywords=asr.keywords,
        logprobs=bool(options.include),
        emit=options.transcription is not None,
        partial_interval_s=None if options.is_conversation else _PARTIAL_INTERVAL_S[asr.delay],
    )
    detection = None
    if vad := options.turn_detection:
        is_semantic = vad.type == "semantic_vad"
        detection = TurnDetectionConfig(
            threshold=vad.threshold,
            prefix_padding_ms=vad.prefix_padding_ms,
            silence_ms=_SILENCE_MS[vad.eagerness] if is_semantic else vad.silence_duration_ms,
            idle_timeout_ms=vad.idle_timeout_ms,
            auto_respond=vad.create_response,
            barge_in=vad.interrupt_response,
        )
    response = response_config(options)
    return SessionConfig(response, transcription, detection, not options.is_conversation)


def response_config(options: SessionOptions, metadata: Json | None = None) -> ResponseConfig:
    output, truncation, reasoning = options.audio.output, options.truncation, options.reasoning
    return ResponseConfig(
        model=options.model,
        voice=output.voice,
        speed=output.speed,
        speaks=options.speaks,
        instructions=options.instructions,
        temperature=options.temperature,
        max_output_tokens=options.max_output_tokens,
        # Clients ask for `low` to get a quick answer.
        thinking=reasoning is not None and reasoning.effort not in ("minimal", "low"),
        tools=options.tools,
        tool_choice=options.tool_choice.type,
        required_tool=options.tool_choice.name,
        parallel_tool_calls=options.parallel_tool_calls,
        retention_ratio=None if truncation.type == "disabled" else truncation.retention_ratio,
        max_history_tokens=truncation.token_limits.post_instructions,
        tag=ResponseTag(output, metadata),
        tag_size=len(to_json(metadata)),
    )


async def _to_items(
    given: Sequence[wire.ItemFields], format: WireFormat
) -> list[Item | ItemReference]:
    clips = iter(await _decode_clips(given, format))
    items: list[Item | ItemReference] = []
    for fields in given:
        item_id = fields.id or new_id("item")
        match fields:
            case wire.ItemFields(type="message", role=str(role), content=list(content)):
                parts = tuple(_to_part(part, role, clips) for part in content)
                items.append(MessageItem(role, parts, id=item_id))
            case wire.ItemFields(type="function_call", name=str(name), arguments=str(arguments)):
                call_id = fields.call_id or new_id("call")
                items.append(FunctionCallItem(call_id, name, arguments, id=item_id))
            case wire.ItemFields(type="function_call_output", call_id=str(call), output=str(text)):
                items.append(FunctionOutputItem(call, text, id=item_id))
            case _:
                items.append(ItemReference(item_id))
    return items


async def _decode_clips(given: Sequence[wire.ItemFields], format: WireFormat) -> list[Samples]:
    messages = (it for it in given if it.type == "message" and it.role == "user")
    parts = (part for message in messages for part in message.content or ())
    if not (encoded := [it.audio for it in parts if it.audio and not it.type.endswith("text")]):
        return []
    if len(encoded) > _MAX_CLIPS or format.seconds_in(sum(map(len, encoded))) > MAX_TURN_S:
        message = f"An event's items may hold {_MAX_CLIPS} clips, of {MAX_TURN_S} s in all."
        raise InvalidRequestError(message, param="content.audio")
    clips = await asyncio.to_thread(lambda: [WireDecoder(format).feed(it) for it in encoded])
    if not all(map(len, clips)):
        raise InvalidRequestError("The audio is empty.", param="content.audio")
    return clips


def _to_part(content: wire.ContentFields, role: str, clips: Iterator[Samples]) -> ContentPart:
    if content.type.endswith("text"):
        return ContentPart(content.text)
    if role == "user" and content.audio:
        return ContentPart(is_audio=True, samples=next(clips))
    return ContentPart(content.transcript, is_audio=role != "system")
