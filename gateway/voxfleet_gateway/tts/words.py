"""Word timings, which point into the text as written."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TimedWord:
    word: str
    offset: int
    """Where it starts in the text as written."""
    start: float
    end: float
    """In seconds from the start of the speech."""


@dataclass(frozen=True)
class ChunkWords:
    """The next words of the speech, in order."""

    words: tuple[TimedWord, ...]
