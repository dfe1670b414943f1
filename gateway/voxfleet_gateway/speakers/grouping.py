"""Decides which voices are one person's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from voxfleet_gateway.speakers.voices import Values, Voice, likeness, products

_CHANCE = 3.25
"""How far one person's voices may fall short of each other on one second's evidence. The unit is
how far they may on any amount: from 1 to the model's `same_voice`."""
_CHANCE_PER_DOUBLING, _DRIFT_PER_DOUBLING = 0.2, 0.05
"""Both grow with the minutes of speech, or in time every mood would become a person."""


@dataclass(frozen=True)
class Judge:
    """Voices are different people's if they differ by enough, and by more than chance explains."""

    same_voice: float
    heard_seconds: float = 0

    def margins(self, voices: Sequence[Voice]) -> Values:
        """For each pair: not negative if it may be one person."""
        doublings = math.log2(max(1, self.heard_seconds / 60))
        doubt = 1 / np.array([voice.evidence for voice in voices])
        chance = _CHANCE * (doubt[:, None] + doubt) * (1 + _CHANCE_PER_DOUBLING * doublings)
        allowed = np.maximum(chance, 1 + _DRIFT_PER_DOUBLING * doublings)
        margins: Values = likeness(voices) - 1 + (1 - self.same_voice) * allowed
        return margins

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
