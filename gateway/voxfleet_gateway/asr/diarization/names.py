"""Labels for the people who are found: a known speaker's name, or else the next that is free."""

import itertools
import string
from collections.abc import Iterable, Iterator, Mapping, Sequence

from voxfleet_gateway.asr.diarization.grouping import pairs
from voxfleet_gateway.asr.diarization.voices import Voice, likeness

_OTHER_OCCASION = 2.0
"""A reference was recorded apart, so it may be this many times less alike than the threshold."""


def letters() -> Iterator[str]:
    """A to Z, then AA."""
    for length in itertools.count(1):
        yield from map("".join, itertools.product(string.ascii_uppercase, repeat=length))


class Names:
    """No label is given twice."""

    def __init__(self, known: Mapping[str, Voice], clustering_threshold: float) -> None:
        self._unclaimed = dict(known)
        self._taken = set(known)
        self._least_likeness = 1 - _OTHER_OCCASION * (1 - clustering_threshold)

    @property
    def unclaimed(self) -> list[str]:
        return list(self._unclaimed)

    def recognised(self, voices: Sequence[Voice]) -> dict[int, str]:
        """The names of those who are known, by their place in `voices`."""
        if not voices or not (names := self.unclaimed):
            return {}
        alike = likeness([*voices, *self._unclaimed.values()])[: len(voices), len(voices) :]
        return {row: names[column] for row, column in pairs(alike - self._least_likeness).items()}

    def claim(self, name: str | None, otherwise: Iterable[str]) -> str:
        label = name or next(each for each in otherwise if each not in self._taken)
        self._unclaimed.pop(label, None)
        self._taken.add(label)
        return label
