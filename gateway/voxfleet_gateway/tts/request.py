"""What a caller asks of the TTS pipeline."""

import re
from collections.abc import Mapping
from typing import Any

from voxfleet_gateway.schemas.speech import SpeechFields
from voxfleet_gateway.tts.frontend.pauses import Pause, PauseFinder
from voxfleet_gateway.tts.pipeline import SpeechRequest
from voxfleet_gateway.tts.voices.selection import VoiceSelection
from voxfleet_shared.errors import InvalidRequestError

_MOST_NAMED = 16


def parse_speech(given: dict[str, Any]) -> SpeechFields:
    fields = SpeechFields.of(given)
    check_text(fields.input)
    return fields


def speech_request(
    fields: SpeechFields, cast: VoiceSelection, lexicon: Mapping[str, str]
) -> SpeechRequest:
    lexicon = {**lexicon, **fields.lexicon}
    cast.validate(fields.input, exempt=lexicon)
    instructions = fields.instructions.strip()
    return SpeechRequest(
        cast, fields.speed, instructions, fields.seed, fields.normalize, lexicon, fields.stream
    )


def ignored_fields(fields: SpeechFields, cast: VoiceSelection) -> list[str]:
    """The fields that are unknown, or that a voice cannot honour."""
    names = [re.sub(r"[^\w-]", "_", name[:40], flags=re.ASCII) for name in fields.model_extra or ()]
    if not all(voice.sample for voice in cast.voices):
        given = {"instructions": fields.instructions.strip(), "seed": fields.seed is not None}
        names[:0] = filter(given.get, given)
    return names[:_MOST_NAMED]


_MOST_PAUSE_S = 3600


def nothing_to_say() -> InvalidRequestError:
    message = "The input is empty or has nothing that can be spoken: it needs letters or digits."
    return InvalidRequestError(message, param="input")


def check_text(text: str) -> None:
    """Whatever is wrong with the end of a text must be known before its start is spoken."""
    pieces = list(PauseFinder(strict=True).feed(text, closing=True))
    if not any(any(map(str.isalnum, piece)) for piece in pieces if isinstance(piece, str)):
        raise nothing_to_say()
    if sum(piece.seconds for piece in pieces if isinstance(piece, Pause)) > _MOST_PAUSE_S:
        raise InvalidRequestError(f"The pauses may add up to {_MOST_PAUSE_S} s.", param="input")
