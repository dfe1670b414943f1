"""A voice is a summary of embeddings, of one size however much speech it stands for."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]

_TELLING_S = 3.0
"""An utterance keeps one tone, so beyond this length it tells ever less about its speaker."""
_TYPICAL_STEADINESS = 0.75
"""Counts only until the recording has shown its own."""
_TINY = 1e-9


@dataclass(frozen=True, eq=False)
class Voice:
    total: Values
    """The sum of its rows, each weighted by the seconds that it stands for."""
    seconds: float
    evidence: float
    """Its seconds, discounted where they repeat what the others say."""
    echo: Values
    """Over the pairs of rows that share audio: the sums of their products, and of their weights."""

    @classmethod
    def of(cls, rows: NDArray[np.floating], spans: Values) -> "Voice":
        """Of one utterance. `rows` have unit length, and `spans` are their starts and ends."""
        starts, ends = spans.T
        seconds = max(float(ends[-1] - starts[0]), _TINY)
        weight = seconds / len(rows)
        weighted = rows.astype(np.float64) * weight
        overlap = (starts[:, None] <= ends) & (starts <= ends[:, None])
        echo = products(weighted, weighted)[overlap].sum(), overlap.sum() * weight**2
        evidence = seconds / (1 + seconds / _TELLING_S)
        return cls(weighted.sum(axis=0), seconds, evidence, np.array(echo))

    def __add__(self, other: "Voice") -> "Voice":
        return Voice(
            self.total + other.total,
            self.seconds + other.seconds,
            self.evidence + other.evidence,
            self.echo + other.echo,
        )

    @property
    def mean(self) -> Values:
        return self.total / self.seconds

    @property
    def direction(self) -> Values:
        return self.total / (float(np.linalg.norm(self.total)) + _TINY)


def likeness(voices: Sequence[Voice]) -> Values:
    """For each pair: how alike their rows are, as a share of how alike each one's own are.

    It is near 1 for one person. Unlike a cosine, it stays so in noise and for little speech.
    """
    means = np.array([voice.mean for voice in voices])
    steadiness = _steadiness(voices)
    alike: Values = products(means, means) / np.sqrt(np.outer(steadiness, steadiness))
    return alike


def products(some: Values, others: Values) -> Values:
    """Of each row with each. BLAS would wake threads that then spin on the workers' cores."""
    result: Values = np.einsum("ik,jk->ij", some, others)
    return result


def _steadiness(voices: Sequence[Voice]) -> Values:
    """The mean product of two rows of a voice, leaving out pairs that agree by sharing audio.

    A voice with few such pairs is taken to be like the rest.
    """
    every = np.array([(voice.total @ voice.total, voice.seconds**2) for voice in voices])
    sums, weights = (every - [voice.echo for voice in voices]).T
    usual = (sums.sum() + _TYPICAL_STEADINESS) / (weights.sum() + 1)
    steadiness: Values = (sums + usual * _TELLING_S**2) / (weights + _TELLING_S**2)
    return np.maximum(steadiness, _TINY)
