"""The fields of a speech request, and what they ask of the pipeline."""

from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field

from voxfleet_gateway.audio.encoding import AudioFormat
from voxfleet_gateway.schemas.fields import MOST_SPOKEN, Fields, Name, Seed, VoiceName, explaining
from voxfleet_shared.config import Lexicon
from voxfleet_shared.errors import InvalidRequestError


class SpeechFields(Fields):
    # Open WebUI passes on whatever its user has configured for some other server.
    model_config = ConfigDict(extra="allow")

    model: Name
    input: Annotated[str, Field(max_length=MOST_SPOKEN)]
    voice: VoiceName
    instructions: Annotated[str, Field(max_length=4096)] = ""
    speed: Annotated[float, Field(ge=0.25, le=4)] = 1
    response_format: AudioFormat = AudioFormat.MP3
    stream_format: Literal["audio", "sse"] = "audio"
    stream: bool = True
    background: bool = False
    seed: Seed | None = None
    language: Annotated[str, Field(max_length=35)] = ""
    normalize: bool = True
    lexicon: Annotated[Lexicon, Field(max_length=1000)] = {}

    @classmethod
    def of(cls, given: dict[str, Any]) -> Self:
        with explaining(cls):
            fields = cls.model_validate(given)
        if fields.stream_format == "sse" and not fields.stream:
            raise InvalidRequestError("stream_format 'sse' needs a stream.", param="stream")
        return fields
