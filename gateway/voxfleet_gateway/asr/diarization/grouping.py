"""Decides which voices are one person's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from voxfleet_gateway.asr.diarization.voices import Values, Voice, likeness, products
from voxfleet_gateway.schemas.transcription import MOST_SPEAKERS

_CHANCE = 3.25
"""How far one person's voices may fall short of each other on one second's evidence. The unit is
how far they may on any amount: from 1 to the model's `clustering_threshold`."""
_CHANCE_PER_DOUBLING, _DRIFT_PER_DOUBLING = 0.2, 0.05
"""Both grow with the minutes of speech, or in time every mood would become a person."""
_SHARE_OF_USUAL_GAP = 0.35
"""Where people sound far apart, two voices as close as this are one person's changes of tone."""


@dataclass(frozen=True)
class Judge:
    """Voices are different people's if they differ by enough, and by more than chance explains."""

    clustering_threshold: float
    heard_seconds: float = 0
    usual_gap: float = 0
    """How far this recording's people fall short of each other."""

    def margins(self, voices: Sequence[Voice]) -> Values:
        """For each pair: not negative if it may be one person."""
        doublings = math.log2(max(1, self.heard_seconds / 60))
        doubts = 1 / np.array([voice.evidence for voice in voices])
        doubt = doubts[:, None] + doubts
        chance = _CHANCE * doubt * (1 + _CHANCE_PER_DOUBLING * doublings)
        allowed = np.maximum(chance, 1 + _DRIFT_PER_DOUBLING * doublings)
        tones = _SHARE_OF_USUAL_GAP * self.usual_gap * (1 + doubt)
        margins: Values = (
            likeness(voices) - 1 + np.maximum((1 - self.clustering_threshold) * allowed, tones)
        )
        return margins

    def people(self, voices: Sequence[Voice], least: int, most: int) -> list[Voice]:
        """Grouped, and then again by the gaps that the first grouping shows."""
        groups = self.grouped(voices, least, MOST_SPEAKERS)
        gaps = 1 - likeness(groups)[np.triu_indices(len(groups), 1)]
        usual_gap = float(np.median(gaps)) if len(gaps) else 0
        return replace(self, usual_gap=usual_gap).grouped(groups, least, most)

    def grouped(self, voices: Sequence[Voice], least: int, most: int) -> list[Voice]:
        """Ward's clustering, among the pairs that may be one person."""
        groups = list(voices)
        while len(groups) > least:
            others = ~np.eye(len(groups), dtype=bool)
            allowed = others & (self.margins(groups) >= 0)
            if not allowed.any() and len(groups) <= most:
                break
            first, second = _cheapest(groups, allowed if allowed.any() else others)
            groups[first] += groups.pop(second)
        return groups


def pairs(margins: Values) -> dict[int, int]:
    """Give rows a column each, the best first, while the margin is not negative."""
    chosen: dict[int, int] = {}
    for (row, column), margin in sorted(np.ndenumerate(margins), key=lambda each: -each[1]):
        if margin >= 0 and row not in chosen and column not in chosen.values():
            chosen[row] = column
    return chosen


def _cheapest(voices: Sequence[Voice], allowed: NDArray[np.bool_]) -> tuple[int, int]:
    means = np.array([voice.mean for voice in voices])
    inner, lightness = products(means, means), 1 / np.array([voice.seconds for voice in voices])
    distances = inner.diagonal()[:, None] + inner.diagonal() - 2 * inner
    costs = np.where(np.triu(allowed), distances / (lightness[:, None] + lightness), np.inf)
    first, second = divmod(int(costs.argmin()), len(voices))
    return first, second
