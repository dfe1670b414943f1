"""A session's `audio`."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_serializer, model_validator

from voxfleet_gateway.audio.wire import WireFormat
from voxfleet_gateway.schemas.fields import (
    Fields,
    Keywords,
    Language,
    Languages,
    Name,
    Prompt,
    VoiceName,
)

_SILENCE_MS = {"low": 1200, "medium": 500, "auto": 500, "high": 300}
_PARTIAL_EVERY_S = {"minimal": 0.3, "low": 0.5, "medium": 0.8, "high": 1.5, "xhigh": 3.0}
_OWN_FIELDS = {
    "server_vad": ("threshold", "prefix_padding_ms", "silence_duration_ms", "idle_timeout_ms"),
    "semantic_vad": ("eagerness",),
}
_COMMON_FIELDS = ("type", "create_response", "interrupt_response")


class SoundFormat(Fields):
    type: WireFormat = WireFormat.PCM
    rate: int | None = None

    @model_validator(mode="after")
    def _has_its_own_rate(self) -> Self:
        if self.rate not in (None, self.type.rate):
            raise ValueError(f"the rate of {self.type} is {self.type.rate}, not {self.rate}")
        return self

    @model_serializer
    def _view(self) -> dict[str, Any]:
        rate = {"rate": self.type.rate} if self.type is WireFormat.PCM else {}
        return {"type": self.type.value, **rate}


class TurnDetection(Fields):
    type: Literal["server_vad", "semantic_vad"] = "server_vad"
    threshold: Annotated[float, Field(ge=0, le=1)] = 0.5
    prefix_padding_ms: Annotated[int, Field(ge=0, le=10_000)] = 300
    silence_duration_ms: Annotated[int, Field(ge=0, le=60_000)] = 500
    idle_timeout_ms: Annotated[int, Field(ge=1, le=3_600_000)] | None = None
    eagerness: Literal["low", "medium", "high", "auto"] = "auto"
    create_response: bool = True
    interrupt_response: bool = True

    @property
    def closing_pause_ms(self) -> int:
        is_semantic = self.type == "semantic_vad"
        return _SILENCE_MS[self.eagerness] if is_semantic else self.silence_duration_ms

    @model_validator(mode="after")
    def _has_only_its_own_fields(self) -> Self:
        if foreign := self.model_fields_set - self._view().keys():
            raise ValueError(f"{self.type} has no '{min(foreign)}'")
        return self

    @model_serializer
    def _view(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in (*_COMMON_FIELDS, *_OWN_FIELDS[self.type])}


class TranscriptionOptions(Fields):
    model: Name = "gpt-transcribe"
    language: Language | None = None
    languages: Languages = []
    prompt: Prompt = ""
    keywords: Keywords = []
    delay: Literal["minimal", "low", "medium", "high", "xhigh"] = "medium"

    @property
    def partial_every_s(self) -> float:
        return _PARTIAL_EVERY_S[self.delay]


class NoiseReduction(Fields):
    type: Literal["near_field", "far_field"] | None = None
    strength: float | None = None

    @model_serializer
    def _is_not_in_effect(self) -> None:
        return None


class InputOptions(Fields):
    format: SoundFormat = SoundFormat()
    noise_reduction: NoiseReduction | None = None
    transcription: TranscriptionOptions | None = None
    turn_detection: TurnDetection | None = TurnDetection()


class OutputOptions(Fields):
    format: SoundFormat = SoundFormat()
    voice: VoiceName = "alloy"
    speed: Annotated[float, Field(ge=0.25, le=1.5)] = 1


class AudioOptions(Fields):
    input: InputOptions = InputOptions()
    output: OutputOptions = OutputOptions()
