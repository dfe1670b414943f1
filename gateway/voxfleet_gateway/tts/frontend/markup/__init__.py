"""Markup in the text to speak: bracket tags, SSML, HTML and Markdown's blocks and links."""

import re
from dataclasses import dataclass

from voxfleet_gateway.schemas.notices import Notice
from voxfleet_gateway.tts.frontend.markup.events import Boundary, Style, Text
from voxfleet_gateway.tts.frontend.markup.parser import MarkupParser
from voxfleet_gateway.tts.frontend.pauses import Pause
from voxfleet_shared.errors import InvalidRequestError

_MAX_VOICES = 16
_MAX_SILENCE_S = 3600
_BLANK_LINES = re.compile(r"\n\n\s*")


@dataclass(frozen=True)
class Outline:
    by_voice: dict[str, str]
    """What each voice reads, without markup and not normalised. The request's voice is ""."""
    has_speech: bool
    notices: list[Notice]

    @property
    def voices(self) -> tuple[str, ...]:
        """Those that the markup names, in order of first use."""
        return tuple(filter(None, self.by_voice))


def outline(text: str, normalize: bool) -> Outline:
    """Check a whole text's markup now, because an error cannot be returned once audio streams."""
    parser = MarkupParser(normalize, strict=True)
    pieces: list[str] = []
    by_voice = {"": pieces}
    paused_s, has_speech = 0.0, False
    for event in parser.feed(text, closing=True):
        match event:
            case Text():
                pieces.append(_plain(event))
                if any(map(str.isalnum, pieces[-1])) or (event.annotation and pieces[-1]):
                    has_speech = True
            case Boundary():
                pieces.append("\n\n")
            case Pause():
                pieces.append(" ")
                paused_s += event.seconds
            case Style():
                earlier, pieces = pieces, by_voice.setdefault(event.voice, [])
                pieces.append(" " if pieces is earlier else "\n\n")
    if len(by_voice) - 1 > _MAX_VOICES:
        message = f"The text names {len(by_voice) - 1} voices, and may name up to {_MAX_VOICES}."
        raise InvalidRequestError(message, param="input")
    if paused_s > _MAX_SILENCE_S:
        raise InvalidRequestError(f"The pauses may add up to {_MAX_SILENCE_S} s.", param="input")
    texts = {voice: _BLANK_LINES.sub("\n\n", "".join(it)).strip() for voice, it in by_voice.items()}
    return Outline(texts, has_speech, parser.notices)


def _plain(text: Text) -> str:
    if not text.annotation:
        return text.text
    if text.annotation.kind == "phoneme" and not text.text.isascii():
        return "x"  # Whatever its script, it needs no other voice.
    return {"sub": text.annotation.value, "sound": " "}.get(text.annotation.kind, text.text)
