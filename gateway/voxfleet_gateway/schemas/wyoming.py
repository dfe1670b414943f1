"""The Wyoming events that clients send. The `wyoming` package's own types check nothing."""

from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field

from voxfleet_gateway.schemas.fields import Fields, Language, Name, keywords_that_fit, max_json_size
from voxfleet_gateway.schemas.redaction import refuse_redaction

Context = Annotated[dict[str, Any], max_json_size(16)]
_Ranked = Annotated[list[str], Field(fail_fast=True)]


class EventData(Fields):
    model_config = ConfigDict(extra="ignore")  # The protocol grows by adding fields.


class Header(EventData):
    type: Name
    data: dict[str, Any] | None = None
    data_length: Annotated[int, Field(ge=0)] | None = None
    payload_length: Annotated[int, Field(ge=0)] | None = None


class PingData(EventData):
    text: Annotated[str, Field(max_length=4096)] | None = None


class TranscribeData(EventData):
    name: Name | None = None
    language: Language | None = None
    context: Context | None = None
    transcript_names: _Ranked | None = None
    transcript_terms: _Ranked | None = None

    @property
    def keywords(self) -> list[str]:
        """A large home has more names than a request may, and must still be understood."""
        return keywords_that_fit([*(self.transcript_names or ()), *(self.transcript_terms or ())])

    @classmethod
    def parse(cls, fields: dict[str, Any]) -> Self:
        refuse_redaction(fields)
        return super().parse(fields)


class PcmFormat(EventData):
    rate: Annotated[int, Field(ge=4000, le=384_000)]
    width: Annotated[int, Field(ge=1, le=4)]
    channels: Annotated[int, Field(ge=1, le=16)]


class VoiceData(EventData):
    name: Annotated[str, Field(max_length=200)] | None = None
    language: Annotated[str, Field(max_length=35)] | None = None


class SynthesisOptions(EventData):
    voice: VoiceData | None = None
    text_format: Literal["text", "ssml"] | None = None


class TextData(EventData):
    text: str
