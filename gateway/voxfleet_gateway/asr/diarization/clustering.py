"""Agglomerative clustering of speaker embeddings. A distance here is 1 minus a `similarity`."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from voxfleet_gateway.asr.diarization.centroids import Centroid, Float64s, dot_products, similarity
from voxfleet_gateway.asr.diarization.thresholds import Threshold
from voxfleet_gateway.schemas.transcription import MAX_SPEAKERS

_SAMPLING_NOISE = 0.4
"""The further distance that chance allows for a centroid of one second of speech, as a multiple of
`1 - threshold`. It falls with the square of the seconds: an embedding of a word says little about
its speaker, but those of a sentence are enough to tell two people apart.
"""
_BRIEF_S, _BRIEF_FACTOR = 1.5, 2.25
"""An exclamation sounds unlike its speaker, so one this brief must be this many times further."""
_NOISE_PER_DOUBLING, _DRIFT_PER_DOUBLING = 0.2, 0.05
"""Both tolerances grow with the minutes of speech, or in time every mood would become a speaker."""
_MEDIAN_DISTANCE_SHARE = 0.35
"""Clusters closer than this share of the median distance are one speaker's changes of tone."""
_SMALL_CLUSTER_S = 6.0
"""Only a cluster with less speech than this may be pruned."""


@dataclass
class AgglomerativeClusterer:
    """Clusters stay apart if their distance exceeds the threshold's plus sampling noise."""

    threshold: Threshold
    """The clustering threshold: centroids with this `similarity` may always be one speaker."""
    speech_seconds: float = 0
    median_distance: float = 0
    """Between this recording's speakers."""

    def margins(self, centroids: Sequence[Centroid]) -> Float64s:
        """For each pair: a margin that is not negative if they may be one speaker."""
        doublings = math.log2(max(1, self.speech_seconds / 60))
        each = 1 / np.array([centroid.effective_seconds for centroid in centroids]) ** 2
        noise = _SAMPLING_NOISE * (each[:, None] + each) * (1 + _NOISE_PER_DOUBLING * doublings)
        allowed = noise + 1 + _DRIFT_PER_DOUBLING * doublings
        is_brief = np.array([centroid.seconds < _BRIEF_S for centroid in centroids])
        allowed = np.maximum(allowed, _BRIEF_FACTOR * (is_brief[:, None] | is_brief))
        distances = 1 - self.threshold.between(centroids, centroids)
        tolerance = np.maximum(distances * allowed, _MEDIAN_DISTANCE_SHARE * self.median_distance)
        margins: Float64s = similarity(centroids) - 1 + tolerance
        return margins

    def cluster(self, centroids: Sequence[Centroid], minimum: int, maximum: int) -> list[Centroid]:
        """One centroid per speaker. The second pass uses the median distance after the first."""
        clusters = self.merge(centroids, minimum, MAX_SPEAKERS)
        median_distance = _median_distance(clusters)
        clusters = replace(self, median_distance=median_distance).merge(clusters, minimum, maximum)
        return _prune(clusters, centroids, minimum)

    def merge(self, centroids: Sequence[Centroid], minimum: int, maximum: int) -> list[Centroid]:
        """Merge by Ward's linkage, among the pairs that may be one speaker."""
        clusters = list(centroids)
        while len(clusters) > minimum:
            others = ~np.eye(len(clusters), dtype=bool)
            allowed = others & (self.margins(clusters) >= 0)
            if not allowed.any() and len(clusters) <= maximum:
                break
            first, second = _cheapest_merge(clusters, allowed if allowed.any() else others)
            clusters[first] += clusters.pop(second)
        return clusters


def _median_distance(clusters: Sequence[Centroid]) -> float:
    """Weighted by speech, or a brief announcement would make both sides of a call seem close."""
    if len(clusters) < 2:
        return 0
    pairs, seconds = np.triu_indices(len(clusters), 1), [each.seconds for each in clusters]
    distances, weights = 1 - similarity(clusters)[pairs], np.outer(seconds, seconds)[pairs]
    return float(np.quantile(distances, 0.5, weights=weights, method="inverted_cdf"))


def _prune(clusters: list[Centroid], members: Sequence[Centroid], minimum: int) -> list[Centroid]:
    """Merge away each small cluster whose members are nearer to another than to each other.

    A few whispers or exclamations can be far from their speaker without being a voice of their own.
    """
    while len(clusters) > max(1, minimum):
        directions = np.array([cluster.direction for cluster in clusters])
        cosines = dot_products(np.array([member.direction for member in members]), directions)
        owners, silhouettes = cosines.argmax(axis=1), np.zeros(len(clusters))
        for member, owner, row in zip(members, owners, cosines, strict=True):
            rest = [it for it in itertools.compress(members, owners == owner) if it is not member]
            if rest and clusters[owner].seconds < _SMALL_CLUSTER_S:
                own = member.direction @ Centroid.sum(rest).direction
                silhouettes[owner] += member.seconds * (own - np.delete(row, owner).max())
        if silhouettes.min() >= 0:
            break
        pruned = clusters.pop(int(silhouettes.argmin()))
        clusters[int(np.argmax([each.direction @ pruned.direction for each in clusters]))] += pruned
    return clusters


def match_greedily(margins: Float64s) -> dict[int, int]:
    """Match rows to columns one to one, best margin first, while it is not negative."""
    chosen: dict[int, int] = {}
    for (row, column), margin in sorted(np.ndenumerate(margins), key=lambda each: -each[1]):
        if margin >= 0 and row not in chosen and column not in chosen.values():
            chosen[row] = column
    return chosen


def _cheapest_merge(centroids: Sequence[Centroid], allowed: NDArray[np.bool_]) -> tuple[int, int]:
    means = np.array([centroid.mean for centroid in centroids])
    inner = dot_products(means, means)
    distances = inner.diagonal()[:, None] + inner.diagonal() - 2 * inner
    inverses = 1 / np.array([centroid.seconds for centroid in centroids])
    costs = np.where(np.triu(allowed), distances / (inverses[:, None] + inverses), np.inf)
    first, second = divmod(int(costs.argmin()), len(centroids))
    return first, second
