"""The fields of a speech request, and what they ask of the pipeline."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field

from voxfleet_gateway.audio.encoding import AudioFormat
from voxfleet_gateway.pipelines.speak import Speech
from voxfleet_gateway.routes.fields import MOST_SPOKEN, Fields, Name, Seed, VoiceName, explaining
from voxfleet_gateway.text.pauses import Pause, PauseFinder
from voxfleet_gateway.voices.cast import Cast
from voxfleet_shared.config import Lexicon
from voxfleet_shared.errors import InvalidRequestError

_MOST_PAUSE_S = 3600
_MOST_NAMED = 16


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
        _check_text(fields.input)
        return fields

    def speech(self, cast: Cast, lexicon: Mapping[str, str]) -> Speech:
        lexicon = {**lexicon, **self.lexicon}
        cast.audition(self.input, exempt=lexicon)
        instructions = self.instructions.strip()
        return Speech(
            cast, self.speed, instructions, self.seed, self.normalize, lexicon, self.stream
        )

    def ignored(self, cast: Cast) -> list[str]:
        """The fields that are unknown, or that a voice cannot honour."""
        names = [
            re.sub(r"[^\w-]", "_", name[:40], flags=re.ASCII) for name in self.model_extra or ()
        ]
        if not all(voice.sample for voice in cast.voices):
            given = {"instructions": self.instructions.strip(), "seed": self.seed is not None}
            names[:0] = filter(given.get, given)
        return names[:_MOST_NAMED]


def nothing_to_say() -> InvalidRequestError:
    message = "The input is empty or has nothing that can be spoken: it needs letters or digits."
    return InvalidRequestError(message, param="input")


def _check_text(text: str) -> None:
    """Whatever is wrong with the end of a text must be known before its start is spoken."""
    pieces = list(PauseFinder(strict=True).feed(text, closing=True))
    if not any(any(map(str.isalnum, piece)) for piece in pieces if isinstance(piece, str)):
        raise nothing_to_say()
    if sum(piece.seconds for piece in pieces if isinstance(piece, Pause)) > _MOST_PAUSE_S:
        raise InvalidRequestError(f"The pauses may add up to {_MOST_PAUSE_S} s.", param="input")
