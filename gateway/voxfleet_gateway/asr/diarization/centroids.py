"""Centroids of speaker embeddings, and their similarity."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Float64s = NDArray[np.float64]

_SATURATION_S = 3.0
"""An utterance keeps one tone, so beyond this length it says ever less about its speaker."""
_PRIOR_SELF_SIMILARITY = 0.75
"""Matters only until the recording has enough speech for its own estimate."""
_MIN_RELIABILITY = 0.9
"""A lower estimate comes from so little speech that correcting for it would name strangers."""
_EPSILON = 1e-9


@dataclass(frozen=True, eq=False)
class Centroid:
    """Statistics of a cluster of speaker embeddings, of fixed size however much speech it has."""

    total: Float64s
    """The sum of the embeddings, each weighted by the seconds that it covers."""
    seconds: float
    effective_seconds: float
    """The seconds, discounted within each utterance because its embeddings are correlated."""
    overlap_sums: Float64s
    """Over pairs of embeddings that share audio: the sums of their dot products and weights."""

    @classmethod
    def of(cls, embeddings: NDArray[np.floating], spans: Float64s) -> "Centroid":
        """Summarise one utterance. `embeddings` have unit length, and `spans` are their times."""
        starts, ends = spans.T
        lengths = np.maximum(ends - starts, _EPSILON)
        seconds = float(lengths.sum() - (ends[:-1] - starts[1:]).clip(0).sum())
        weights = lengths * seconds / lengths.sum()
        weighted = embeddings.astype(np.float64) * weights[:, None]
        overlap = (starts[:, None] < ends) & (starts < ends[:, None]) | np.eye(
            len(ends), dtype=bool
        )
        products = dot_products(weighted, weighted), np.outer(weights, weights)
        overlap_sums = [each[overlap].sum() for each in products]
        effective_seconds = seconds / (1 + seconds / _SATURATION_S)
        return cls(weighted.sum(axis=0), seconds, effective_seconds, np.array(overlap_sums))

    @staticmethod
    def sum(centroids: Sequence["Centroid"]) -> "Centroid":
        return functools.reduce(operator.add, centroids)

    def __add__(self, other: "Centroid") -> "Centroid":
        return Centroid(
            self.total + other.total,
            self.seconds + other.seconds,
            self.effective_seconds + other.effective_seconds,
            self.overlap_sums + other.overlap_sums,
        )

    @property
    def mean(self) -> Float64s:
        return self.total / self.seconds

    @functools.cached_property
    def direction(self) -> Float64s:
        return self.total / (float(np.linalg.norm(self.total)) + _EPSILON)

    @property
    def reliability(self) -> float:
        """The expected cosine between `direction` and that of endless speech by this speaker."""
        estimate = np.sqrt(_self_similarity([self])[0]) / (np.linalg.norm(self.mean) + _EPSILON)
        return float(np.clip(estimate, _MIN_RELIABILITY, 1))


def similarity(centroids: Sequence[Centroid]) -> Float64s:
    """For each pair: the mean cosine similarity between the clusters, over that within them.

    It is near 1 for one speaker. Unlike plain cosine similarity, it stays so in noise and for
    little speech.
    """
    means = np.array([centroid.mean for centroid in centroids])
    within = _self_similarity(centroids)
    result: Float64s = dot_products(means, means) / np.sqrt(np.outer(within, within))
    return result


def dot_products(left: Float64s, right: Float64s) -> Float64s:
    """`left @ right.T`, without BLAS, whose threads would go on to spin on the workers' cores."""
    result: Float64s = np.einsum("ik,jk->ij", left, right)
    return result


def _self_similarity(centroids: Sequence[Centroid]) -> Float64s:
    """Each cluster's mean internal cosine similarity, leaving out pairs that share audio.

    For a cluster with few other pairs, the estimate shrinks towards the mean of all clusters.
    """
    all_pairs = np.array([(each.total @ each.total, each.seconds**2) for each in centroids])
    sums, weights = (all_pairs - [each.overlap_sums for each in centroids]).T
    pooled = (sums.sum() + _PRIOR_SELF_SIMILARITY) / (weights.sum() + 1)
    self_similarity: Float64s = (sums + pooled * _SATURATION_S**2) / (weights + _SATURATION_S**2)
    return np.maximum(self_similarity, _EPSILON)
