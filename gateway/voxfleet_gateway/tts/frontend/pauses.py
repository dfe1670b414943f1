"""Pause tags, such as `[pause:1.5s]` and `[pause:500ms]`."""

from collections.abc import Iterator
from dataclasses import dataclass

import regex

from voxfleet_shared.errors import InvalidRequestError

_MAX_PAUSE_S = 60

_OPENING = r"(?i)\[pause:[^\[\]]{0,24}"
_TAG = regex.compile(_OPENING + r"\]?")
_CLOSED_TAG = regex.compile(_OPENING + r"\]")
_DURATION = regex.compile(r"(?ai)\[pause: *(\d*\.?\d+) *(m?s) *\]")


@dataclass(frozen=True)
class Pause:
    seconds: float
    is_structural: bool = False
    """It comes from the layout and scales with speed. One that the text asks for does not."""


class PauseMerger:
    """Makes one pause of the boundaries between two stretches of speech: the longest.

    There is none before the first speech, after the last, or beside an explicit pause.
    """

    def __init__(self) -> None:
        self._seconds: float | None = None  # None where no boundary counts.

    def add_boundary(self, seconds: float) -> None:
        if self._seconds is not None:
            self._seconds = max(self._seconds, seconds)

    def add_explicit(self) -> None:
        self._seconds = None

    def before_speech(self) -> list[Pause]:
        seconds, self._seconds = self._seconds, 0
        return [Pause(seconds, is_structural=True)] if seconds else []


class PauseParser:
    """Buffers only text that may become a tag. If `strict`, an invalid tag is an error."""

    def __init__(self, strict: bool) -> None:
        self._strict = strict
        self._buffer = ""

    def feed(self, text: str, closing: bool) -> Iterator[str | Pause]:
        text = self._buffer + text
        end = len(text) if closing else _start_of_open_tag(text)
        self._buffer = text[end:]
        at = 0
        for tag in _TAG.finditer(text, 0, end):
            try:
                pause = _parse_tag(tag[0])
            except InvalidRequestError:
                if self._strict:
                    raise
            else:
                yield from (text[at : tag.start()], pause)
                at = tag.end()
        yield text[at:end]


def _start_of_open_tag(text: str) -> int:
    tags = _CLOSED_TAG.finditer(text, partial=True)
    return next((tag.start() for tag in tags if tag.partial), len(text))


def _parse_tag(tag: str) -> Pause:
    if not (duration := _DURATION.fullmatch(tag)):
        raise InvalidRequestError(
            f"{tag!r} is not a valid pause. Write one as [pause:1.5s] or [pause:500ms].",
            param="input",
        )
    seconds = float(duration[1]) / (1000 if duration[2].lower() == "ms" else 1)
    if seconds > _MAX_PAUSE_S:
        raise InvalidRequestError(
            f"{tag!r} is too long: a pause can last up to {_MAX_PAUSE_S} s.", param="input"
        )
    return Pause(seconds)
