"""Word times: tightened where a model aligns words, and estimated where it does not."""

import itertools
from collections.abc import Sequence

import numpy as np

from voxfleet_shared.text import split_words
from voxfleet_shared.transcription import Word

Interval = tuple[float, float]

_SHORTEST_WORD_S = 0.02
_MARGIN_S = 0.04


def fitted_to_speech(
    words: Sequence[Word], phrases: Sequence[Interval], seconds: float
) -> list[Interval]:
    """Alignment gives every moment to some word, pauses included.

    These times are in order, never empty, and within the window's `seconds`.
    """
    shortest = min(_SHORTEST_WORD_S, seconds / max(1, len(words)))
    fitted, floor = [], 0.0
    for index, word in enumerate(words):
        start, end = _within_phrase((word.start, word.end), phrases)
        ceiling = seconds - (len(words) - index - 1) * shortest
        start = min(max(start, floor), ceiling - shortest)
        floor = min(max(end, start + shortest), ceiling)
        fitted.append((start, floor))
    return fitted


def estimated_words(text: str, start: float, end: float) -> list[Word]:
    """Each takes time in proportion to its length, which is enough to break subtitles by."""
    words = split_words(text.strip())
    lengths = [0, *itertools.accumulate(len(word.encode()) for word in words)]
    times = [start + (end - start) * length / lengths[-1] for length in lengths]
    spans = itertools.pairwise(times)
    return [Word(text=word, start=a, end=b) for word, (a, b) in zip(words, spans, strict=True)]


def skipping_pauses(words: Sequence[Word], phrases: Sequence[Interval]) -> list[Word]:
    """Words that were spread evenly over some time, spread over only the speech in it."""
    spoken = np.cumsum([0, *(end - start for start, end in phrases)])
    evenly = np.array([(word.start, word.end) for word in words])
    shares = np.interp(evenly, (words[0].start, words[-1].end), (0, spoken[-1]))
    times = np.interp(shares, spoken.repeat(2)[1:-1], np.ravel(phrases)).tolist()
    trimmed = (_within_phrase((start, end), phrases) for start, end in times)
    return [
        word.model_copy(update={"start": round(start, 3), "end": round(end, 3)})
        for word, (start, end) in zip(words, trimmed, strict=True)
    ]


def _within_phrase(word: Interval, phrases: Sequence[Interval]) -> Interval:
    """Trim a word to the phrase that holds most of it. One outside them all is left alone."""
    overlaps = [(max(word[0], a - _MARGIN_S), min(word[1], b + _MARGIN_S)) for a, b in phrases]
    best = max(overlaps, key=lambda overlap: overlap[1] - overlap[0], default=word)
    return best if best[0] < best[1] else word
