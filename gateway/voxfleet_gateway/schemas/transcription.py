"""Transcription and translation: the forms, the replies, the streamed events and stored clips."""

import contextlib
import json
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, NotRequired, Self

from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr, StringConstraints
from typing_extensions import TypedDict

from voxfleet_gateway.audio.vad import VadOptions
from voxfleet_gateway.schemas import fields as common
from voxfleet_gateway.schemas.faster_whisper import (
    UNSUPPORTED,
    FasterWhisperFields,
    unsupported_notices,
)
from voxfleet_gateway.schemas.fields import BASE64_SCHEMA, Fields, Name, max_items
from voxfleet_gateway.schemas.json_parsing import decode_base64
from voxfleet_gateway.schemas.notices import Notice, WithWarnings, field_ignored
from voxfleet_gateway.schemas.redaction import Redactions
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.formats import (
    MAX_CUE_S,
    MAX_LINE_COUNT,
    MAX_LINE_WIDTH,
    MIN_CUE_S,
    MIN_LINE_WIDTH,
    SUBTITLE_FORMATS,
    TranscriptFormat,
)
from voxfleet_shared.messages import Capability
from voxfleet_shared.validation import ONE_AS_LIST

MAX_SPEAKERS = 64


def _check_single_line(name: str) -> str:
    if any(unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp") for character in name):
        raise ValueError("should have no line breaks or other control characters")
    return name


SpeakerName = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=100),
    AfterValidator(_check_single_line),
]


@dataclass(frozen=True)
class CueLimits:
    columns: int = 42
    lines: int = 2
    seconds: float = 7.0


_TIMED_FORMATS = (*SUBTITLE_FORMATS, TranscriptFormat.VERBOSE_JSON, TranscriptFormat.MARKDOWN)


SpeakerCount = Annotated[int, Field(ge=1, le=MAX_SPEAKERS)]
_NAMES, _REFERENCES = "known_speaker_names", "known_speaker_references"
_CLUSTERING_HINTS = ("num_speakers", "min_speakers", "max_speakers", _REFERENCES, "identify")


def _decode_reference(reference: object) -> bytes:
    with contextlib.suppress(InvalidRequestError):
        if isinstance(reference, str):
            return decode_base64(reference, _REFERENCES)
    message = "A reference should be a data URL, such as data:audio/wav;base64,UklGR..."
    raise InvalidRequestError(message, param=_REFERENCES)


_Reference = Annotated[bytes, BeforeValidator(_decode_reference), BASE64_SCHEMA]
_KNOWN_SPEAKERS = max_items(16)


class SpeakerFields(Fields):
    diarize: bool = False
    identify: Annotated[bool, Field(description="Name the speakers in /v1/speakers.")] = False
    num_speakers: SpeakerCount | None = None
    min_speakers: SpeakerCount | None = None
    max_speakers: SpeakerCount | None = None
    known_speaker_names: Annotated[list[SpeakerName], _KNOWN_SPEAKERS, ONE_AS_LIST] = []
    known_speaker_references: Annotated[list[_Reference], _KNOWN_SPEAKERS, ONE_AS_LIST] = []
    channels: Literal["mixed", "separate"] = "mixed"

    @property
    def by_channel(self) -> bool:
        return self.channels == "separate"

    def _check_speakers(self) -> None:
        names, references = self.known_speaker_names, self.known_speaker_references
        for it in _CLUSTERING_HINTS:
            if self.by_channel and getattr(self, it):
                message = f"With channels=separate a speaker is a channel, so {it} does not apply."
                raise InvalidRequestError(message, param=it)
        if self.num_speakers and (self.min_speakers or self.max_speakers):
            message = "Send num_speakers, or min_speakers and max_speakers, not both."
            raise InvalidRequestError(message, param="num_speakers")
        if (self.min_speakers or 1) > (self.max_speakers or MAX_SPEAKERS):
            raise InvalidRequestError("min_speakers exceeds max_speakers.", param="min_speakers")
        if len(set(names)) < len(names):
            raise InvalidRequestError("Two known speakers have the same name.", param=_NAMES)
        if len(names) != len(references) and not self.by_channel:
            raise InvalidRequestError(
                "Known speakers need a name and a reference each, "
                f"not {len(names)} names and {len(references)} references.",
                param=_REFERENCES if references else _NAMES,
            )


_CUE_FIELDS = ("max_line_width", "max_line_count", "max_cue_seconds")
_SUBTITLES_ONLY = Field(description="Only with response_format srt or vtt.")
_MAX_STRATEGY_CHARS = 1000

LineWidth = Annotated[int, Field(ge=MIN_LINE_WIDTH, le=MAX_LINE_WIDTH), _SUBTITLES_ONLY]
LineCount = Annotated[int, Field(ge=1, le=MAX_LINE_COUNT), _SUBTITLES_ONLY]
CueSeconds = Annotated[float, Field(ge=MIN_CUE_S, le=MAX_CUE_S), _SUBTITLES_ONLY]
Granularities = Annotated[list[Literal["word", "segment"]], max_items(8), ONE_AS_LIST]


class ServerVad(Fields):
    type: Literal["server_vad"]
    threshold: Annotated[float, Field(ge=0, le=1)] = VadOptions.threshold
    prefix_padding_ms: Annotated[int, Field(ge=0, le=5000)] = VadOptions.prefix_padding_ms
    silence_duration_ms: Annotated[int, Field(ge=0, le=30_000)] = VadOptions.silence_duration_ms


def _read_strategy(value: Any) -> Any:
    if isinstance(value, str) and len(value) <= _MAX_STRATEGY_CHARS:
        with contextlib.suppress(ValueError, RecursionError):
            value = json.loads(value)
    if value != "auto" and not isinstance(value, dict):
        raise ValueError("should be 'auto', or an object whose type is 'server_vad'")
    return None if value == "auto" else value


_STRATEGY = BeforeValidator(_read_strategy, json_schema_input_type=Literal["auto"] | ServerVad)


class _AllKeywords(Fields):
    """The hotwords and the keywords share their limits."""

    hotwords: common.Keywords


class TranslationForm(FasterWhisperFields):
    capability: ClassVar[Capability] = Capability.TRANSLATION

    model: Name
    language: common.Language | None = None
    languages: common.Languages = []
    prompt: common.Prompt = ""
    keywords: common.Keywords = []
    temperature: Annotated[float, Field(ge=0, le=1)] = 0
    response_format: TranscriptFormat = TranscriptFormat.JSON
    redact: Redactions = []
    chunking_strategy: Annotated[ServerVad | None, _STRATEGY] = None
    max_line_width: LineWidth = CueLimits.columns
    max_line_count: LineCount = CueLimits.lines
    max_cue_seconds: CueSeconds = CueLimits.seconds
    _notices: tuple[Notice, ...] = PrivateAttr(())

    @classmethod
    def parse(cls, fields: dict[str, Any]) -> Self:
        form = super().parse({name: it for name, it in fields.items() if name not in UNSUPPORTED})
        form._notices = unsupported_notices(fields)
        form._check_combinations()
        form._adopt_faster_whisper_fields()
        return form

    @property
    def notices(self) -> tuple[Notice, ...]:
        """Warnings of the fields that have no effect."""
        return self._notices

    @property
    def required_capability(self) -> Capability:
        return self.capability

    @property
    def stored_clip(self) -> str | None:
        """The id of the embedding that takes the place of the file."""
        return None

    @property
    def wants_times(self) -> bool:
        return self.response_format in _TIMED_FORMATS or self.wants_words

    @property
    def wants_speakers(self) -> bool:
        return False

    @property
    def wants_words(self) -> bool:
        return self.word_timestamps and self.response_format.is_json

    @property
    def wants_logprobs(self) -> bool:
        return False

    def _check_combinations(self) -> None:
        if self.language and self.languages:
            raise InvalidRequestError("Send language or languages, not both.", param="languages")
        diarized = self.response_format is TranscriptFormat.DIARIZED_JSON
        if diarized and self.capability is Capability.TRANSLATION:
            raise InvalidRequestError("A translation has no speakers.", param="response_format")
        for name in self.model_fields_set.intersection(_CUE_FIELDS):
            if self.response_format not in SUBTITLE_FORMATS:
                raise _wrong_format(name, "srt or vtt")

    def _adopt_faster_whisper_fields(self) -> None:
        """Move their values into the fields that mean the same."""
        if self.prompt and self.initial_prompt not in ("", self.prompt):
            message = "Send prompt or initial_prompt, not both."
            raise InvalidRequestError(message, param="initial_prompt")
        self.prompt = self.prompt or self.initial_prompt
        if self.hotwords:
            terms = list(dict.fromkeys([*self.keywords, *self.hotwords]))
            self.keywords = _AllKeywords.parse({"hotwords": terms}).hotwords
        uses_words = self.wants_words or self.response_format in SUBTITLE_FORMATS
        if self.word_timestamps and not uses_words:
            self._notices += (field_ignored("word_timestamps", "only JSON formats list words"),)
        if self.chunking_strategy and not self.vad_filter:
            message = "vad_filter is false, but chunking_strategy asks for the VAD."
            raise InvalidRequestError(message, param="vad_filter")


class TranscriptionForm(TranslationForm, SpeakerFields):
    capability = Capability.TRANSCRIPTION

    embedding_id: Annotated[Name | None, Field(description="In place of the audio.")] = None
    stream: bool = False
    timestamp_granularities: Granularities = []
    include: Annotated[list[Literal["logprobs"]], max_items(8), ONE_AS_LIST] = []

    @property
    def required_capability(self) -> Capability:
        by_voice = self.wants_speakers and not self.by_channel
        return Capability.DIARIZATION if by_voice else self.capability

    @property
    def stored_clip(self) -> str | None:
        return self.embedding_id

    @property
    def wants_speakers(self) -> bool:
        diarized = self.response_format is TranscriptFormat.DIARIZED_JSON
        has_hints = any(getattr(self, name) for name in (_NAMES, *_CLUSTERING_HINTS))
        return diarized or self.diarize or self.by_channel or has_hints

    @property
    def wants_words(self) -> bool:
        return super().wants_words or "word" in self.timestamp_granularities

    @property
    def wants_logprobs(self) -> bool:
        return "logprobs" in self.include

    def _check_combinations(self) -> None:
        super()._check_combinations()
        is_verbose = self.response_format is TranscriptFormat.VERBOSE_JSON
        if self.timestamp_granularities and not is_verbose:
            raise _wrong_format("timestamp_granularities", "verbose_json")
        in_json = self.stream or is_verbose or self.response_format is TranscriptFormat.JSON
        if self.include and not in_json:
            raise _wrong_format("include", "json or verbose_json")
        self._check_speakers()
        if "diarize" in self.model_fields_set and not self.diarize and self.wants_speakers:
            message = "diarize is false, but other fields ask for speakers."
            raise InvalidRequestError(message, param="diarize")


def _wrong_format(name: str, formats: str) -> InvalidRequestError:
    return InvalidRequestError(f"{name} needs response_format {formats}.", param=name)


class LanguageObject(TypedDict):
    code: str


class LogprobObject(TypedDict):
    token: str
    bytes: Sequence[int]
    logprob: float


class DurationUsage(TypedDict):
    type: Literal["duration"]
    seconds: int


class TranscriptSummary(WithWarnings):
    text: str
    model: str
    languages: list[LanguageObject]
    logprobs: NotRequired[list[LogprobObject]]


class SpeakerSegment(TypedDict):
    type: Literal["transcript.text.segment"]
    id: str
    start: float
    end: float
    speaker: str
    text: str


class WithSpeaker(TypedDict, total=False):
    speaker: str


class VerboseWord(WithSpeaker):
    word: str
    start: float
    end: float
    probability: NotRequired[float]


class WithWords(TypedDict, total=False):
    words: list[VerboseWord]


class VerboseSegment(WithSpeaker, WithWords):
    id: int
    seek: int
    start: float
    end: float
    text: str
    tokens: list[int]
    language: str
    model: str
    temperature: float
    avg_logprob: float
    compression_ratio: float
    no_speech_prob: float


class WithSegments(TypedDict, total=False):
    segments: list[SpeakerSegment]


class JsonTranscript(TranscriptSummary, WithSegments, WithWords):
    """For `json`."""

    usage: DurationUsage


class DetailedTranscript(TranscriptSummary):
    task: Literal["transcribe", "translate"]
    duration: float
    usage: DurationUsage


class UnscriptedObject(TypedDict):
    text: str
    start: float
    end: float


class UnspokenObject(UnscriptedObject):
    offset: int


class WithMismatches(TypedDict, total=False):
    """Only an alignment has these."""

    unspoken: list[UnspokenObject]
    unscripted: list[UnscriptedObject]


class VerboseTranscript(DetailedTranscript, WithWords, WithMismatches):
    """For `verbose_json`."""

    language: str
    segments: list[VerboseSegment]


class DiarizedTranscript(DetailedTranscript, WithWords):
    """For `diarized_json`."""

    segments: list[SpeakerSegment]


TranscriptReply = JsonTranscript | VerboseTranscript | DiarizedTranscript


class TranscriptDelta(TypedDict):
    type: Literal["transcript.text.delta"]
    delta: str
    progress: float | None
    logprobs: NotRequired[list[LogprobObject]]
    segment_id: NotRequired[str]


class WithResult(TypedDict, total=False):
    result: TranscriptReply | str


class TranscriptDone(TranscriptSummary, WithResult):
    type: Literal["transcript.text.done"]


TranscriptEvent = TranscriptDelta | SpeakerSegment | TranscriptDone


class EmbeddingForm(Fields):
    model: Name


class EmbeddingObject(TypedDict):
    id: str
    object: Literal["audio.embedding"]
    model: str
    tokens: int
    dim: int
    expires_at: int
