"""Chooses each speaker's label: the name of a known or remembered person, or else a letter."""

import itertools
import string
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from voxfleet_gateway.asr.diarization.centroids import Centroid, Float64s, dot_products, similarity
from voxfleet_gateway.asr.diarization.clustering import match_greedily
from voxfleet_gateway.asr.diarization.thresholds import SpeakerThresholds, Voice
from voxfleet_gateway.asr.voiceprint import Voiceprint


def letter_labels() -> Iterator[str]:
    """A to Z, then AA."""
    for length in itertools.count(1):
        yield from map("".join, itertools.product(string.ascii_uppercase, repeat=length))


class LabelAllocator:
    """Hands out unique labels: an enrolled speaker's name, or else the next that is free."""

    def __init__(
        self,
        thresholds: SpeakerThresholds,
        known: Mapping[str, Centroid],
        remembered: Sequence[tuple[str, Voiceprint]] = (),
    ) -> None:
        self.unclaimed = dict(known)
        self.remembered = [each for each in remembered if each[0] not in known]
        self._thresholds = thresholds
        self._taken = {*known, *(name for name, _ in remembered)}

    def identify(self, centroids: Sequence[Centroid]) -> dict[int, str]:
        """The names of the enrolled speakers among `centroids`, by index."""
        return self._match_remembered(centroids) | self._match_known(centroids)

    def _match_remembered(self, centroids: Sequence[Centroid]) -> dict[int, str]:
        if not centroids or not self.remembered:
            return {}
        voiceprints = [voiceprint for _, voiceprint in self.remembered]
        scores = dot_products(_corrected(centroids), _corrected(voiceprints))
        margins = scores - self._thresholds.remembered.between(centroids, voiceprints)
        owners = np.array([name for name, _ in self.remembered])
        names = np.unique(owners).tolist()
        best = np.stack([margins[:, owners == name].max(axis=1) for name in names], axis=1)
        return {row: names[column] for row, column in match_greedily(best).items()}

    def _match_known(self, centroids: Sequence[Centroid]) -> dict[int, str]:
        if not centroids or not (names := list(self.unclaimed)):
            return {}
        known = list(self.unclaimed.values())
        similarities = similarity([*centroids, *known])[: len(centroids), len(centroids) :]
        margins = similarities - self._thresholds.known.between(centroids, known)
        return {row: names[column] for row, column in match_greedily(margins).items()}

    def claim(self, name: str | None, fallbacks: Iterable[str]) -> str:
        label = name or next(each for each in fallbacks if each not in self._taken)
        self.unclaimed.pop(label, None)
        self.remembered = [each for each in self.remembered if each[0] != label]
        self._taken.add(label)
        return label


def _corrected(voices: Iterable[Voice]) -> Float64s:
    """Directions whose dot products do not depend on how much speech each has."""
    return np.array([np.divide(each.direction, each.reliability) for each in voices])
