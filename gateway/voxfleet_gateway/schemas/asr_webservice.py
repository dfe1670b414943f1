"""whisper-asr-webservice's queries and replies, and the forms that its queries stand for."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field
from typing_extensions import TypedDict

from voxfleet_gateway.schemas import fields as common
from voxfleet_gateway.schemas.faster_whisper import UNSUPPORTED, FasterWhisperFields
from voxfleet_gateway.schemas.fields import Fields, Name
from voxfleet_gateway.schemas.notices import Notice, WithWarnings, field_ignored, unknown_fields
from voxfleet_gateway.schemas.redaction import Redactions, refuse_redaction
from voxfleet_gateway.schemas.transcription import (
    SpeakerCount,
    TranscriptionForm,
    TranslationForm,
    VerboseSegment,
)
from voxfleet_shared.formats import TranscriptFormat

_SPEAKER_COUNTS = ("num_speakers", "min_speakers", "max_speakers")
_ONLY_IN_V1 = {"embedding_id", "include", "response_format", "stream", "timestamp_granularities"}


class RecordingQuery(Fields):
    encode: Annotated[bool, Field(description="False means 16-bit mono PCM at 16 kHz.")] = True
    model: Name = "whisper-1"
    video_file: Annotated[
        str, Field(max_length=4096, description="Bazarr sends it for logs. It is not used.")
    ] = ""

    @classmethod
    def parse_known(cls, fields: Mapping[str, Any]) -> tuple[Self, dict[str, Any]]:
        """Return the other fields too. Clients count on the original, which never refuses one."""
        own = {name: value for name, value in fields.items() if name in cls.model_fields}
        return cls.parse(own), {name: it for name, it in fields.items() if name not in own}


class AsrQuery(RecordingQuery, FasterWhisperFields):
    task: Literal["transcribe", "translate"] = "transcribe"
    output: Literal["txt", "text", "vtt", "srt", "tsv", "json"] = "txt"
    language: common.Language | None = None
    redact: Redactions = []
    diarize: bool = False
    enable_diarization: Annotated[bool, Field(description="Another name for diarize.")] = False
    num_speakers: SpeakerCount | None = None
    min_speakers: SpeakerCount | None = None
    max_speakers: SpeakerCount | None = None
    return_speaker_embeddings: Annotated[bool, Field(description="Ignored.")] = False

    def to_form(self, others: Mapping[str, Any]) -> tuple[TranslationForm, list[Notice]]:
        """Those of the `others` that the form knows have the same meaning as under /v1."""
        kind = TranscriptionForm if self.task == "transcribe" else TranslationForm
        # A translation must refuse, and not ignore, a field such as `channels`.
        known = {*TranscriptionForm.model_fields, *UNSUPPORTED} - _ONLY_IN_V1
        fields = {name: value for name, value in others.items() if name in known}
        refuse_redaction(unknown := [name for name in others if name not in known])
        notices = unknown_fields(unknown)
        shared = {"model", "language", "redact", *FasterWhisperFields.model_fields}
        fields |= self.model_dump(include=shared)
        fields["response_format"] = self._response_format
        # Speakr sends the counts even when it wants no speakers.
        if (diarize := self.diarize or self.enable_diarization) and kind is TranscriptionForm:
            fields |= {"diarize": True, **self.model_dump(include=set(_SPEAKER_COUNTS))}
        elif diarize:
            notices.append(field_ignored("diarize", "a translation has no speakers"))
        if self.return_speaker_embeddings:
            notices.append(field_ignored("return_speaker_embeddings", "voiceprints are not sent"))
        return kind.parse(fields), notices

    @property
    def _response_format(self) -> TranscriptFormat:
        """The other outputs are all made from timed segments."""
        is_subtitles = self.output in ("srt", "vtt")
        return TranscriptFormat(self.output) if is_subtitles else TranscriptFormat.VERBOSE_JSON


class AsrTranscript(WithWarnings):
    """For `output=json`. The language is a code, or `und` if nobody spoke."""

    text: str
    language: str
    segments: list[VerboseSegment]


class DetectedLanguage(WithWarnings):
    detected_language: str
    language_code: str
    confidence: float


class ServerStatus(TypedDict):
    version: str
