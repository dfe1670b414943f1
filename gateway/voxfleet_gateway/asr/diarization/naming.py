"""Chooses each speaker's label: the name of a known or remembered person, or else a letter."""

import itertools
import string
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from voxfleet_gateway.asr.diarization.clustering import (
    Centroid,
    dot_products,
    match_greedily,
    similarity,
)
from voxfleet_gateway.asr.voiceprint import Voiceprint

_ENROLMENT_FACTOR = 1.7
"""Enrolment audio is from another session, so it may be this many times further away."""


def letter_labels() -> Iterator[str]:
    """A to Z, then AA."""
    for length in itertools.count(1):
        yield from map("".join, itertools.product(string.ascii_uppercase, repeat=length))


class LabelAllocator:
    """Hands out unique labels: an enrolled speaker's name, or else the next that is free."""

    def __init__(
        self,
        known: Mapping[str, Centroid],
        threshold: float,
        remembered: Sequence[tuple[str, Voiceprint]] = (),
        min_cosine: float = 1,
    ) -> None:
        """The `known` are said to be present. The `remembered` may not be, so need more proof."""
        self.unclaimed = dict(known)
        self.remembered = [each for each in remembered if each[0] not in known]
        self._min_cosine = min_cosine
        self._taken = {*known, *(name for name, _ in remembered)}
        self._min_similarity = 1 - _ENROLMENT_FACTOR * (1 - threshold)

    def identify(self, centroids: Sequence[Centroid]) -> dict[int, str]:
        """The names of the enrolled speakers among `centroids`, by index."""
        return self._match_remembered(centroids) | self._match_known(centroids)

    def _match_remembered(self, centroids: Sequence[Centroid]) -> dict[int, str]:
        if not centroids or not self.remembered:
            return {}
        directions = np.array([centroid.direction for centroid in centroids])
        cosines = dot_products(directions, np.array([it.direction for _, it in self.remembered]))
        owners = np.array([name for name, _ in self.remembered])
        names = np.unique(owners).tolist()
        best = np.stack([cosines[:, owners == name].max(axis=1) for name in names], axis=1)
        matches = match_greedily(best - self._min_cosine)
        return {row: names[column] for row, column in matches.items()}

    def _match_known(self, centroids: Sequence[Centroid]) -> dict[int, str]:
        if not centroids or not (names := list(self.unclaimed)):
            return {}
        similarities = similarity([*centroids, *self.unclaimed.values()])
        margins = similarities[: len(centroids), len(centroids) :] - self._min_similarity
        return {row: names[column] for row, column in match_greedily(margins).items()}

    def claim(self, name: str | None, fallbacks: Iterable[str]) -> str:
        label = name or next(each for each in fallbacks if each not in self._taken)
        self.unclaimed.pop(label, None)
        self.remembered = [each for each in self.remembered if each[0] != label]
        self._taken.add(label)
        return label
