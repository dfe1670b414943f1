"""Turns a session's events into OpenAI's server events, and queues them for one client."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from voxfleet_gateway.audio.wire import WireEncoder
from voxfleet_gateway.schemas import realtime_events as wire
from voxfleet_gateway.schemas.errors import error_body
from voxfleet_gateway.schemas.json_parsing import Json
from voxfleet_gateway.schemas.realtime_options import OutputOptions
from voxfleet_gateway.session import events
from voxfleet_gateway.session.context import Channel
from voxfleet_gateway.session.events import EndReason
from voxfleet_gateway.session.items import FunctionCallItem, FunctionOutputItem, Item
from voxfleet_shared.errors import VoxfleetError

_STATUSES: dict[EndReason, tuple[wire.ResponseStatus, wire.StatusReason | None]] = {
    EndReason.COMPLETED: ("completed", None),
    EndReason.MAX_TOKENS: ("incomplete", "max_output_tokens"),
    EndReason.BARGE_IN: ("cancelled", "turn_detected"),
    EndReason.CANCELLED: ("cancelled", "client_cancelled"),
    EndReason.FAILED: ("failed", None),
}


@dataclass(frozen=True)
class ResponseTag:
    """What the protocol must know of a response, and the session need not."""

    output: OutputOptions
    metadata: Json | None


class Outbox:
    """The session's `EventSink`.

    Each event is serialised as it is put. So the session's events stay in order with the adapter's
    own, and the backlog is measured as it will be sent.
    """

    def __init__(self) -> None:
        self.messages = Channel[str]()
        self._encoders: dict[str, WireEncoder] = {}

    def send(self, event: wire.ServerEvent) -> None:
        self.messages.put(event.model_dump_json())

    async def drain(self) -> None:
        await self.messages.drain()

    def put(self, event: events.SessionEvent) -> None:
        match event:
            case events.AudioOutput():
                if data := self._encoders[event.response_id].feed(event.samples):
                    fields = _position(event) | {"delta": base64.b64encode(data).decode()}
                    self.send(wire.OutputDeltaEvent(type="response.output_audio.delta", **fields))
            case events.OutputEvent():
                for each in _translate_output(event):
                    self.send(each)
            case events.ResponseStarted():
                self._encoders[event.response_id] = WireEncoder(event.config.tag.output.format.type)
                response = _response_resource(event)
                self.send(wire.ResponseStateEvent(type="response.created", response=response))
            case events.ResponseDone():
                del self._encoders[event.response_id]
                response = _finished_response_resource(event)
                self.send(wire.ResponseStateEvent(type="response.done", response=response))
            case _:
                self.send(_translate_conversation(event))


def error_event(error: VoxfleetError, event_id: object = None) -> wire.ErrorEvent:
    is_id = isinstance(event_id, str) and len(event_id) <= wire.MAX_EVENT_ID_LENGTH
    details = _error(error).model_dump() | {"event_id": event_id if is_id else None}
    return wire.ErrorEvent(error=wire.EventError(**details))


def item_resource(item: Item) -> wire.ItemResource:
    common: Json = {"id": item.id, "status": item.status}
    if isinstance(item, FunctionCallItem):
        common |= {"call_id": item.call_id, "name": item.name}
        return wire.ItemResource(type="function_call", arguments=item.arguments, **common)
    if isinstance(item, FunctionOutputItem):
        common |= {"call_id": item.call_id}
        return wire.ItemResource(type="function_call_output", output=item.output, **common)
    prefix = "output_" if item.role == "assistant" else "input_"
    content = [_content(part.text, part.is_audio, prefix) for part in item.parts]
    return wire.ItemResource(type="message", role=item.role, content=content, **common)


def _translate_conversation(event: events.SessionEvent) -> wire.ServerEvent:
    match event:
        case events.SpeechStarted(item_id, start_ms):
            return wire.SpeechStartedEvent(item_id=item_id, audio_start_ms=start_ms)
        case events.SpeechStopped(item_id, end_ms):
            return wire.SpeechStoppedEvent(item_id=item_id, audio_end_ms=end_ms)
        case events.IdleTimedOut(item_id, start_ms, end_ms):
            return wire.TimeoutTriggeredEvent(
                item_id=item_id, audio_start_ms=start_ms, audio_end_ms=end_ms
            )
        case events.TurnCommitted(item_id, previous_id):
            return wire.AudioCommittedEvent(item_id=item_id, previous_item_id=previous_id)
        case events.ItemAdded(item, previous_id) | events.ItemDone(item, previous_id):
            is_done = isinstance(event, events.ItemDone)
            return wire.ItemStateEvent(
                type="conversation.item.done" if is_done else "conversation.item.added",
                previous_item_id=previous_id,
                item=item_resource(item),
            )
        case events.PartialTranscript(item_id, part_index, text):
            return wire.InputTranscriptionDeltaEvent(
                type="conversation.item.input_audio_transcription.delta",
                item_id=item_id,
                content_index=part_index,
                delta=text,
            )
        case events.FinalTranscript(item_id, part_index, result, seconds):
            position: Json = {"item_id": item_id, "content_index": part_index}
            if isinstance(result, VoxfleetError):
                return wire.InputTranscriptionFailedEvent(
                    type="conversation.item.input_audio_transcription.failed",
                    error=_error(result),
                    **position,
                )
            return wire.InputTranscriptionCompletedEvent(
                type="conversation.item.input_audio_transcription.completed",
                transcript=result.text,
                languages=[{"code": code} for code in result.languages],
                usage=wire.AudioDuration(seconds=round(seconds, 3)),
                logprobs=result.logprobs if result.decoding.with_logprobs else None,
                **position,
            )
    raise NotImplementedError(type(event).__name__)


def _translate_output(event: events.OutputEvent) -> Iterator[wire.ServerEvent]:
    at = _position(event)
    match event:
        case events.TextOutput(text=text, is_audio=False):
            yield wire.OutputDeltaEvent(type="response.output_text.delta", delta=text, **at)
        case events.TextOutput(text=text):
            yield wire.OutputDeltaEvent(
                type="response.output_audio_transcript.delta", delta=text, **at
            )
        case events.OutputItemStarted(item=item) | events.OutputItemDone(item=item):
            is_done = isinstance(event, events.OutputItemDone)
            yield wire.OutputItemEvent(
                type="response.output_item.done" if is_done else "response.output_item.added",
                response_id=event.response_id,
                output_index=event.output_index,
                item=item_resource(item),
            )
        case events.ContentStarted(is_audio=is_audio):
            part = _content("", is_audio)
            yield wire.ContentPartEvent(type="response.content_part.added", part=part, **at)
        case events.ContentDone(text=text, is_audio=is_audio):
            if is_audio:
                yield wire.OutputAudioDoneEvent(**at)
                yield wire.OutputTranscriptDoneEvent(transcript=text, **at)
            else:
                yield wire.OutputTextDoneEvent(text=text, **at)
            part = _content(text, is_audio)
            yield wire.ContentPartEvent(type="response.content_part.done", part=part, **at)
        case events.FunctionCalled(call=call):
            at |= {"call_id": call.call_id}
            yield wire.ArgumentsDeltaEvent(delta=call.arguments, **at)
            yield wire.ArgumentsDoneEvent(name=call.name, arguments=call.arguments, **at)


def _response_resource(
    event: events.ResponseStarted | events.ResponseDone, **results: Any
) -> wire.ResponseResource:
    tag: ResponseTag = event.config.tag
    return wire.ResponseResource(
        id=event.response_id,
        conversation_id=event.conversation_id,
        output_modalities=["audio" if event.config.speaks else "text"],
        max_output_tokens=event.config.max_output_tokens or "inf",
        audio={"output": {"format": tag.output.format, "voice": tag.output.voice}},
        metadata=tag.metadata,
        **results,
    )


def _finished_response_resource(event: events.ResponseDone) -> wire.ResponseResource:
    status, reason = _STATUSES[event.reason]
    error = _error(event.error) if event.error else None
    details = wire.StatusDetails(type=status, reason=reason, error=error)
    usage = wire.ResponseUsage(
        total_tokens=event.prompt_tokens + event.output_tokens,
        input_tokens=event.prompt_tokens,
        output_tokens=event.output_tokens,
        input_token_details={
            "text_tokens": event.prompt_tokens - event.prompt_audio_tokens,
            "audio_tokens": event.prompt_audio_tokens,
            "cached_tokens": 0,
        },
        output_token_details={"text_tokens": event.output_tokens, "audio_tokens": 0},
    )
    return _response_resource(
        event,
        status=status,
        status_details=details if reason or error else None,
        output=[*map(item_resource, event.output)],
        usage=usage,
        latency_ms={stage: round(seconds * 1000) for stage, seconds in event.latency_s.items()},
        warnings=list(event.notices) or None,
    )


def _content(
    text: str | None, is_audio: bool, prefix: str = ""
) -> wire.TextContent | wire.AudioContent:
    if is_audio:
        return wire.AudioContent.model_validate({"type": f"{prefix}audio", "transcript": text})
    return wire.TextContent.model_validate({"type": f"{prefix}text", "text": text})


def _position(event: events.OutputEvent) -> Json:
    return {
        "response_id": event.response_id,
        "output_index": event.output_index,
        "item_id": event.item_id,
    }


def _error(error: VoxfleetError) -> wire.RealtimeError:
    return wire.RealtimeError(**error_body(error)["error"])
