"""Markup in the text to speak: bracket tags, SSML, HTML and Markdown's blocks and links."""

from dataclasses import dataclass

from voxfleet_gateway.schemas.notices import Notice
from voxfleet_gateway.tts.frontend.markup.events import Boundary, Style, Text
from voxfleet_gateway.tts.frontend.markup.parser import MarkupParser
from voxfleet_gateway.tts.frontend.pauses import Pause, PauseMerger
from voxfleet_shared.errors import InvalidRequestError

_MAX_VOICES = 16
_MAX_SILENCE_S = 3600


@dataclass(frozen=True)
class Outline:
    voices: tuple[str, ...]
    """Those that the markup names, in order of first use."""
    paused_s: float
    """The pauses that the text asks for, which do not scale with speed."""
    has_speech: bool
    notices: list[Notice]
    plain_text: str
    """Without the markup, and not normalised."""
    structural_s: float
    """The pauses of its layout, at a speed of 1."""


def outline(text: str, normalize: bool) -> Outline:
    """Check a whole text's markup now, because an error cannot be returned once audio streams."""
    parser, merger = MarkupParser(normalize, strict=True), PauseMerger()
    voices: dict[str, None] = {}
    pieces: list[str] = []
    paused_s, structural_s, has_speech = 0.0, 0.0, False
    for event in parser.feed(text, closing=True):
        match event:
            case Text():
                pieces.append(_plain(event))
                if any(map(str.isalnum, event.text + pieces[-1])):
                    has_speech = True
                    structural_s += sum(pause.seconds for pause in merger.before_speech())
            case Boundary():
                pieces.append("\n")
                merger.add_boundary(event.seconds)
            case Pause():
                pieces.append(" ")
                merger.add_explicit()
                paused_s += event.seconds
            case Style():
                pieces.append(" ")
                voices[event.voice] = None
    voices.pop("", None)
    if len(voices) > _MAX_VOICES:
        message = f"The text names {len(voices)} voices, and may name up to {_MAX_VOICES}."
        raise InvalidRequestError(message, param="input")
    if paused_s > _MAX_SILENCE_S:
        raise InvalidRequestError(f"The pauses may add up to {_MAX_SILENCE_S} s.", param="input")
    plain_text = "".join(pieces).strip()
    return Outline(tuple(voices), paused_s, has_speech, parser.notices, plain_text, structural_s)


def _plain(text: Text) -> str:
    if not text.annotation:
        return text.text
    return {"sub": text.annotation.value, "sound": " "}.get(text.annotation.kind, text.text)
