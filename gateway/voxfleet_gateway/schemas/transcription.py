"""The fields of a transcription that ask who spoke."""

import contextlib
import json
import unicodedata
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    StringConstraints,
    WithJsonSchema,
    field_validator,
)

from voxfleet_gateway.audio.vad import VadOptions
from voxfleet_gateway.schemas.fields import (
    Fields,
    Keywords,
    Language,
    Languages,
    Name,
    Prompt,
    at_most,
    explaining,
)
from voxfleet_gateway.schemas.json_parsing import from_base64
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.messages import Capability
from voxfleet_shared.validation import ONE_AS_LIST

MOST_SPEAKERS = 64


def _on_one_line(name: str) -> str:
    if any(unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp") for character in name):
        raise ValueError("should have no line breaks or other control characters")
    return name


SpeakerName = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=100),
    AfterValidator(_on_one_line),
]


@dataclass(frozen=True)
class CueLimits:
    columns: int = 42
    lines: int = 2
    seconds: float = 7.0


class TranscriptFormat(StrEnum):
    JSON = "json"
    TEXT = "text"
    VERBOSE_JSON = "verbose_json"
    DIARIZED_JSON = "diarized_json"
    SRT = "srt"
    VTT = "vtt"

    @property
    def is_subtitles(self) -> bool:
        return self in (TranscriptFormat.SRT, TranscriptFormat.VTT)

    @property
    def has_times(self) -> bool:
        return self.is_subtitles or self is TranscriptFormat.VERBOSE_JSON


_Count = Annotated[int, Field(ge=1, le=MOST_SPEAKERS)]
_MOST_KNOWN = 16
_NAMES, _REFERENCES = "known_speaker_names", "known_speaker_references"
_BY_VOICE = ("num_speakers", "min_speakers", "max_speakers", _REFERENCES)


def _file_in(reference: object) -> bytes:
    with contextlib.suppress(InvalidRequestError):
        if isinstance(reference, str):
            return from_base64(reference, _REFERENCES)
    message = "A reference should be a data URL, such as data:audio/wav;base64,UklGR..."
    raise InvalidRequestError(message, param=_REFERENCES)


_Reference = Annotated[
    bytes,
    BeforeValidator(_file_in),
    WithJsonSchema({"type": "string", "contentEncoding": "base64"}),
]


class SpeakerFields(Fields):
    diarize: bool = False
    num_speakers: _Count | None = None
    min_speakers: _Count | None = None
    max_speakers: _Count | None = None
    known_speaker_names: Annotated[list[SpeakerName], at_most(_MOST_KNOWN), ONE_AS_LIST] = []
    known_speaker_references: Annotated[list[_Reference], at_most(_MOST_KNOWN), ONE_AS_LIST] = []
    channels: Literal["mixed", "separate"] = "mixed"

    @property
    def by_channel(self) -> bool:
        return self.channels == "separate"

    @property
    def hinted(self) -> list[str]:
        """The hints that were given. Any of them asks for speakers."""
        return [name for name in (_NAMES, *_BY_VOICE) if getattr(self, name)]

    def _check_speakers(self) -> None:
        names, references = self.known_speaker_names, self.known_speaker_references
        if self.by_channel and (clash := [name for name in self.hinted if name in _BY_VOICE]):
            message = (
                f"With channels=separate a speaker is a channel, so {clash[0]} does not apply."
            )
            raise InvalidRequestError(message, param=clash[0])
        if self.num_speakers and (self.min_speakers or self.max_speakers):
            message = "Send num_speakers, or min_speakers and max_speakers, not both."
            raise InvalidRequestError(message, param="num_speakers")
        if (self.min_speakers or 1) > (self.max_speakers or MOST_SPEAKERS):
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
_OF_CUES = Field(description="Only with response_format srt or vtt.")
_LONGEST_STRATEGY = 1000


class ServerVad(Fields):
    type: Literal["server_vad"]
    threshold: Annotated[float, Field(ge=0, le=1)] = VadOptions.threshold
    prefix_padding_ms: Annotated[int, Field(ge=0, le=5000)] = VadOptions.prefix_padding_ms
    silence_duration_ms: Annotated[int, Field(ge=0, le=30_000)] = VadOptions.silence_duration_ms


class TranslationForm(Fields):
    capability: ClassVar[Capability] = Capability.TRANSLATION

    model: Name
    language: Language | None = None
    languages: Languages = []
    prompt: Prompt = ""
    keywords: Keywords = []
    temperature: Annotated[float, Field(ge=0, le=1)] = 0
    response_format: TranscriptFormat = TranscriptFormat.JSON
    chunking_strategy: ServerVad | None = None
    max_line_width: Annotated[int, Field(ge=8, le=200), _OF_CUES] = CueLimits.columns
    max_line_count: Annotated[int, Field(ge=1, le=10), _OF_CUES] = CueLimits.lines
    max_cue_seconds: Annotated[float, Field(ge=0.5, le=60), _OF_CUES] = CueLimits.seconds

    @classmethod
    def parse(cls, fields: dict[str, Any]) -> Self:
        with explaining(cls):
            form = cls.model_validate(fields)
        form._check_combinations()
        return form

    @field_validator(
        "chunking_strategy", mode="before", json_schema_input_type=Literal["auto"] | ServerVad
    )
    @classmethod
    def _read_strategy(cls, value: Any) -> Any:
        if isinstance(value, str) and len(value) <= _LONGEST_STRATEGY:
            with contextlib.suppress(ValueError, RecursionError):
                value = json.loads(value)
        if value == "auto":
            return None
        if not isinstance(value, dict):
            raise ValueError("should be 'auto', or an object whose type is 'server_vad'")
        return value

    @property
    def needs(self) -> Capability:
        return self.capability

    @property
    def stored_clip(self) -> str | None:
        """The id of the embedding that stands for the file."""
        return None

    @property
    def cue_limits(self) -> CueLimits:
        return CueLimits(self.max_line_width, self.max_line_count, self.max_cue_seconds)

    @property
    def wants_speakers(self) -> bool:
        return False

    @property
    def wants_words(self) -> bool:
        return False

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
            if not self.response_format.is_subtitles:
                raise _needs_format(name, "srt or vtt")


class TranscriptionForm(TranslationForm, SpeakerFields):
    capability = Capability.TRANSCRIPTION

    embedding_id: Annotated[Name | None, Field(description="In place of the audio.")] = None
    stream: bool = False
    timestamp_granularities: Annotated[
        list[Literal["word", "segment"]], at_most(8), ONE_AS_LIST
    ] = []
    include: Annotated[list[Literal["logprobs"]], at_most(8), ONE_AS_LIST] = []

    @property
    def needs(self) -> Capability:
        by_voice = self.wants_speakers and not self.by_channel
        return Capability.DIARIZATION if by_voice else self.capability

    @property
    def stored_clip(self) -> str | None:
        return self.embedding_id

    @property
    def wants_speakers(self) -> bool:
        diarized = self.response_format is TranscriptFormat.DIARIZED_JSON
        return diarized or self.diarize or self.by_channel or bool(self.hinted)

    @property
    def wants_words(self) -> bool:
        return "word" in self.timestamp_granularities

    @property
    def wants_logprobs(self) -> bool:
        return "logprobs" in self.include

    def _check_combinations(self) -> None:
        super()._check_combinations()
        if (
            self.timestamp_granularities
            and self.response_format is not TranscriptFormat.VERBOSE_JSON
        ):
            raise _needs_format("timestamp_granularities", "verbose_json")
        in_json = self.stream or self.response_format in (
            TranscriptFormat.JSON,
            TranscriptFormat.VERBOSE_JSON,
        )
        if self.include and not in_json:
            raise _needs_format("include", "json or verbose_json")
        self._check_speakers()
        if "diarize" in self.model_fields_set and not self.diarize and self.wants_speakers:
            message = "diarize is false, but other fields ask for speakers."
            raise InvalidRequestError(message, param="diarize")


def _needs_format(name: str, formats: str) -> InvalidRequestError:
    return InvalidRequestError(f"{name} needs response_format {formats}.", param=name)
