"""The fields of the transcription and translation routes, and what they ask of the pipeline."""

import contextlib
import json
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, field_validator

from voxfleet_gateway.audio.windows import Chunking
from voxfleet_gateway.catalog import Model
from voxfleet_gateway.pipelines.transcribe import Transcription
from voxfleet_gateway.routes.fields import (
    Fields,
    Keywords,
    Language,
    Languages,
    Name,
    Prompt,
    at_most,
    explaining,
)
from voxfleet_gateway.routes.speaker_fields import SpeakerFields
from voxfleet_gateway.transcript import notices
from voxfleet_gateway.transcript.formats import Format, Presentation
from voxfleet_gateway.transcript.languages import chinese_script, language_codes
from voxfleet_gateway.transcript.subtitles import CueLimits
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.messages import Capability
from voxfleet_shared.transcription import Decoding
from voxfleet_shared.validation import ONE_AS_LIST

_CUE_FIELDS = ("max_line_width", "max_line_count", "max_cue_seconds")
_OF_CUES = Field(description="Only with response_format srt or vtt.")
_LONGEST_STRATEGY = 1000


class ServerVad(Fields):
    type: Literal["server_vad"]
    threshold: Annotated[float, Field(ge=0, le=1)] = Chunking.threshold
    prefix_padding_ms: Annotated[int, Field(ge=0, le=5000)] = Chunking.prefix_padding_ms
    silence_duration_ms: Annotated[int, Field(ge=0, le=30_000)] = Chunking.silence_duration_ms


class TranslationForm(Fields):
    capability: ClassVar[Capability] = Capability.TRANSLATION

    model: Name
    language: Language | None = None
    languages: Languages = []
    prompt: Prompt = ""
    keywords: Keywords = []
    temperature: Annotated[float, Field(ge=0, le=1)] = 0
    response_format: Format = Format.JSON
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

    def presentation(self) -> Presentation:
        limits = CueLimits(self.max_line_width, self.max_line_count, self.max_cue_seconds)
        return Presentation(self.response_format, self._wants_words, limits)

    def transcription(self, model: Model) -> Transcription:
        vad = self.chunking_strategy
        param = "language" if self.language else "languages"
        given = [self.language] if self.language else self.languages
        tags = [tag for tag in given if tag.strip().lower() != "auto"]
        keywords = tuple(keyword.strip() for keyword in self.keywords if keyword.strip())
        return Transcription(
            model,
            Decoding(
                capability=self.capability,
                languages=language_codes(tags, model.card.languages, param),
                prompt=self.prompt,
                keywords=keywords,
                temperature=self.temperature,
                with_words=self.response_format.has_times,
                with_logprobs=self._wants_logprobs,
            ),
            Chunking(**vad.model_dump(exclude={"type"})) if vad else None,
            chinese_script(tags, "".join([self.prompt, *keywords]), param),
            notices=(
                *[notices.LANGUAGE_IGNORED] * bool(tags and not model.card.languages),
                *[notices.WORDS_ESTIMATED] * bool(self._wants_words and model.card.context),
            ),
        )

    @property
    def _wants_words(self) -> bool:
        return False

    @property
    def _wants_logprobs(self) -> bool:
        return False

    def _check_combinations(self) -> None:
        if self.language and self.languages:
            raise InvalidRequestError("Send language or languages, not both.", param="languages")
        diarized = self.response_format is Format.DIARIZED_JSON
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
        by_voice = self._wants_speakers and not self.by_channel
        return Capability.DIARIZATION if by_voice else self.capability

    @property
    def stored_clip(self) -> str | None:
        return self.embedding_id

    def presentation(self) -> Presentation:
        return replace(super().presentation(), show_speakers=self._wants_speakers)

    def transcription(self, model: Model) -> Transcription:
        request = replace(super().transcription(model), streamed=self.stream)
        if not self._wants_speakers:
            return request
        is_rough = model.card.context and Capability.DIARIZATION not in model.card.capabilities
        return replace(
            request,
            decoding=request.decoding.model_copy(update={"with_words": True}),
            speakers=self.hints(),
            notices=tuple(
                dict.fromkeys([*request.notices, *[notices.WORDS_ESTIMATED] * bool(is_rough)])
            ),
        )

    @property
    def _wants_speakers(self) -> bool:
        diarized = self.response_format is Format.DIARIZED_JSON
        return diarized or self.diarize or self.by_channel or bool(self.hinted)

    @property
    def _wants_words(self) -> bool:
        return "word" in self.timestamp_granularities

    @property
    def _wants_logprobs(self) -> bool:
        return "logprobs" in self.include

    def _check_combinations(self) -> None:
        super()._check_combinations()
        if self.timestamp_granularities and self.response_format is not Format.VERBOSE_JSON:
            raise _needs_format("timestamp_granularities", "verbose_json")
        in_json = self.stream or self.response_format in (Format.JSON, Format.VERBOSE_JSON)
        if self.include and not in_json:
            raise _needs_format("include", "json or verbose_json")
        self._check_speakers()
        if "diarize" in self.model_fields_set and not self.diarize and self._wants_speakers:
            message = "diarize is false, but other fields ask for speakers."
            raise InvalidRequestError(message, param="diarize")


def _needs_format(name: str, formats: str) -> InvalidRequestError:
    return InvalidRequestError(f"{name} needs response_format {formats}.", param=name)
