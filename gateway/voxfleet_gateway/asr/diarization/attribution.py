"""Gives each word to a person."""

from collections.abc import Iterator, Sequence

import numpy as np

from voxfleet_gateway.asr.diarization.utterances import Utterance
from voxfleet_gateway.asr.diarization.voices import Values, Voice, products

_CHANGE_BETWEEN, _CHANGE_WITHIN = 0.03, 0.07
"""What a change of speaker costs, between utterances and within one, in cosine times seconds."""
_TINY = 1e-6


def attribute(utterances: Sequence[Utterance], people: Sequence[Voice]) -> list[int]:
    """For each word, a place in `people`: the best path by Viterbi's algorithm."""
    directions = np.array([person.direction for person in people])
    best, staying = np.zeros(len(people)), np.arange(len(people), dtype=np.uint8)
    origins = []
    for utterance in utterances:
        for place, scores in enumerate(_scores(utterance, directions)):
            changed = best.max() - (_CHANGE_WITHIN if place else _CHANGE_BETWEEN)
            origins.append(np.where(changed > best, staying[best.argmax()], staying).tobytes())
            best = np.maximum(best, changed) + scores
    path = [int(best.argmax())]
    for origin in reversed(origins[1:]):
        path.append(origin[path[-1]])
    return path[::-1]


def _scores(utterance: Utterance, directions: Values) -> Iterator[Values]:
    """For each word: how like each person the rows over it are, times its length."""
    cosines = products(utterance.rows.astype(np.float64), directions)
    starts, ends = utterance.spans.T
    for word in utterance.words:
        shared = np.maximum(np.minimum(ends, word.end) - np.maximum(starts, word.start), _TINY)
        yield shared @ cosines * ((word.end - word.start) / shared.sum())
