from typing import Literal, NotRequired

from typing_extensions import TypedDict

from voxfleet_gateway.schemas.notices import Notice
from voxfleet_shared.messages import TokenLogprob


class Language(TypedDict):
    code: str


class DurationUsage(TypedDict):
    type: Literal["duration"]
    seconds: int


class _Summary(TypedDict):
    text: str
    languages: list[Language]
    logprobs: NotRequired[list[TokenLogprob]]
    warnings: NotRequired[list[Notice]]


class _Timed(TypedDict):
    start: float
    end: float


class SpeakerSegment(_Timed):
    type: Literal["transcript.text.segment"]
    id: str
    speaker: str
    text: str


class Segment(_Timed):
    id: int
    seek: int
    text: str
    tokens: list[int]
    language: str
    temperature: float
    avg_logprob: float
    compression_ratio: float
    no_speech_prob: float
    speaker: NotRequired[str]


class Word(_Timed):
    word: str
    speaker: NotRequired[str]


class Transcript(_Summary):
    """For `json`."""

    segments: NotRequired[list[SpeakerSegment]]
    usage: DurationUsage


class _Detailed(_Summary):
    task: Literal["transcribe", "translate"]
    duration: float
    usage: DurationUsage


class VerboseTranscript(_Detailed):
    """For `verbose_json`."""

    language: str
    segments: list[Segment]
    words: NotRequired[list[Word]]


class DiarizedTranscript(_Detailed):
    """For `diarized_json`."""

    segments: list[SpeakerSegment]


AnyTranscript = Transcript | VerboseTranscript | DiarizedTranscript


class TranscriptDelta(TypedDict):
    type: Literal["transcript.text.delta"]
    delta: str
    progress: float | None
    logprobs: NotRequired[list[TokenLogprob]]
    segment_id: NotRequired[str]


class TranscriptDone(_Summary):
    type: Literal["transcript.text.done"]
    result: NotRequired[AnyTranscript | str]


TranscriptEvent = TranscriptDelta | SpeakerSegment | TranscriptDone
