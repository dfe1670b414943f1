"""What a session reports. Every event is a snapshot, so it may wait in a queue."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol

from voxfleet_gateway.asr.transcript import Transcript
from voxfleet_gateway.audio.samples import Samples
from voxfleet_gateway.schemas.notices import Notice
from voxfleet_gateway.session.config import ResponseConfig
from voxfleet_gateway.session.items import FunctionCallItem, Item
from voxfleet_shared.errors import VoxfleetError


class SessionEvent:
    pass


class EventSink(Protocol):
    """Where a session puts its events. A `Channel` is one, and yields them to `async for`."""

    def put(self, event: SessionEvent, /) -> None: ...

    async def drain(self) -> None:
        """Wait until every event has been delivered. Output audio is held back until then."""


# The input. Times are in milliseconds of audio since the call began.


@dataclass(frozen=True)
class SpeechStarted(SessionEvent):
    item_id: str
    start_ms: int


@dataclass(frozen=True)
class SpeechStopped(SessionEvent):
    item_id: str
    end_ms: int


@dataclass(frozen=True)
class IdleTimedOut(SessionEvent):
    item_id: str
    start_ms: int
    end_ms: int


@dataclass(frozen=True)
class TurnCommitted(SessionEvent):
    item_id: str
    previous_id: str | None


@dataclass(frozen=True)
class PartialTranscript(SessionEvent):
    item_id: str
    part_index: int
    text: str
    """Only the new words."""


@dataclass(frozen=True)
class FinalTranscript(SessionEvent):
    """Each piece of the user's audio gets exactly one, in order."""

    item_id: str
    part_index: int
    result: Transcript | VoxfleetError
    seconds: float


# The history.


@dataclass(frozen=True)
class ItemAdded(SessionEvent):
    item: Item
    previous_id: str | None


@dataclass(frozen=True)
class ItemDone(SessionEvent):
    item: Item
    previous_id: str | None


# Responses.


@dataclass(frozen=True)
class ResponseStarted(SessionEvent):
    response_id: str
    conversation_id: str | None
    """None if the response does not write to the history."""
    config: ResponseConfig


@dataclass(frozen=True)
class OutputEvent(SessionEvent):
    """An event about one of a response's items."""

    response_id: str
    output_index: int
    item_id: str


@dataclass(frozen=True)
class OutputItemStarted(OutputEvent):
    item: Item


@dataclass(frozen=True)
class ContentStarted(OutputEvent):
    is_audio: bool


@dataclass(frozen=True)
class TextOutput(OutputEvent):
    text: str
    is_audio: bool
    """The text is the transcript of the audio that follows."""


@dataclass(frozen=True, eq=False)
class AudioOutput(OutputEvent):
    samples: Samples
    """At `OUTPUT_RATE`."""


@dataclass(frozen=True)
class ContentDone(OutputEvent):
    text: str
    is_audio: bool


@dataclass(frozen=True)
class FunctionCalled(OutputEvent):
    call: FunctionCallItem


@dataclass(frozen=True)
class OutputItemDone(OutputEvent):
    item: Item


class EndReason(Enum):
    COMPLETED = auto()
    MAX_TOKENS = auto()
    BARGE_IN = auto()
    CANCELLED = auto()
    FAILED = auto()


@dataclass(frozen=True)
class ResponseDone(SessionEvent):
    response_id: str
    conversation_id: str | None
    config: ResponseConfig
    reason: EndReason
    error: VoxfleetError | None
    output: tuple[Item, ...]
    prompt_tokens: int
    prompt_audio_tokens: int
    output_tokens: int
    latency_s: Mapping[str, float]
    """From the end of speech, or from the command, to each stage that was reached."""
    notices: tuple[Notice, ...]
