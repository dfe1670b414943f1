"""Silence between text chunks."""

from dataclasses import dataclass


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
