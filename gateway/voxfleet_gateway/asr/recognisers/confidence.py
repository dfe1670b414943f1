"""Finds the parts of a window that a transducer is unsure of, or has left without words.

Doubt is in nats: the negative log probability of the words, less what ordinary words cost.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from voxfleet_gateway.asr.chunking import AudioWindow
from voxfleet_gateway.audio.vad import FRAME_SECONDS, find_runs
from voxfleet_shared.transcription import Word

# Known languages mostly cost under 0.1 a token, and gibberish over 0.4.
NATS_PER_TOKEN, _SHORT_NATS_PER_TOKEN, GIBBERISH_NATS_PER_TOKEN = 0.2, 0.1, 0.4
SHORT_SPEECH_S = 1.5
_NATS_PER_UNWRITTEN_S = 4
_MIN_DOUBT = 3
"""For part of a window. A hard name seldom reaches it."""
_MIN_WORD_DOUBT, _MAX_SURE_WORDS = 0.5, 2
"""A phrase is cut around a run of doubtful words, which may have a few sure ones in a row."""
_CUT_MARGIN_S, _NEARBY_PAUSE_S = 0.15, 0.4
_WORD_MARGIN_S = 0.3
_MIN_TRUSTED_S = 1.5
"""Less speech than this between two doubtful parts may be gibberish that happened to fit."""


def split_by_doubt(window: AudioWindow, words: Sequence[Word]) -> list[tuple[AudioWindow, bool]]:
    """Split off each run of phrases with too few words, or words that the model is unsure of."""
    window = _cut_phrases(window, _edges_of_doubt(window, words))
    phrases = np.array(window.phrase_seconds)
    doubt = _NATS_PER_UNWRITTEN_S * unwritten_seconds(window, words).sum(axis=1)
    cuts = (phrases[:-1, 1] + phrases[1:, 0]) / 2
    # A syllable or two of any language may resemble real words.
    allowed = _SHORT_NATS_PER_TOKEN if window.speech_seconds < SHORT_SPEECH_S else NATS_PER_TOKEN
    for word in words:
        doubt[np.searchsorted(cuts, (word.start + word.end) / 2)] += _excess_nats(word, allowed)
    is_doubtful = np.zeros(len(phrases), bool)
    for first, stop in find_runs(doubt > 0):
        is_doubtful[first:stop] = doubt[first:stop].sum() >= _MIN_DOUBT
    if not is_doubtful.any():
        return [(window, bool(doubt.sum() > 0))]
    for first, stop in find_runs(~is_doubtful):
        is_brief = np.diff(phrases[first:stop]).sum() < _MIN_TRUSTED_S
        is_doubtful[first:stop] = is_brief and doubt[first:stop].sum() > -1
    changes = (np.flatnonzero(np.diff(is_doubtful)) + 1).tolist()
    return list(zip(window.split_before(changes), is_doubtful[[0, *changes]].tolist(), strict=True))


def _edges_of_doubt(window: AudioWindow, words: Sequence[Word]) -> list[float]:
    """The times at which sure words give way to unsure ones, or to none, and take over again."""
    # Even positions are the spaces around the words, and odd ones are the words.
    doubt = np.zeros(2 * len(words) + 1)
    doubt[::2] = _NATS_PER_UNWRITTEN_S * unwritten_seconds(window, words).sum(axis=0)
    doubt[1::2] = [_excess_nats(word, NATS_PER_TOKEN) for word in words]
    doubtful, edges = np.flatnonzero(doubt > _MIN_WORD_DOUBT), []
    for run in np.split(doubtful, np.flatnonzero(np.diff(doubtful) > 2 * _MAX_SURE_WORDS + 2) + 1):
        if doubt[run].sum() >= _MIN_DOUBT:
            before, after = words[: run[0] // 2], words[(run[-1] + 1) // 2 :]
            edges += [word.end + _CUT_MARGIN_S for word in before[-1:]]
            edges += [word.start - _CUT_MARGIN_S for word in after[:1]]
    return edges


def _cut_phrases(window: AudioWindow, times: Sequence[float]) -> AudioWindow:
    """The language may change without a pause. If there is one nearby, it likelier did there."""
    phrases, margin = list(window.phrases), _NEARBY_PAUSE_S / FRAME_SECONDS
    for cut in (round(time / FRAME_SECONDS) for time in times):
        for n, (start, end) in enumerate(phrases):
            if start + margin < cut < end - margin:
                phrases[n : n + 1] = (start, cut), (cut, end)
    return replace(window, phrases=tuple(phrases))


def _excess_nats(word: Word, allowed: float) -> float:
    """A keyword's unlikely spelling is no sign of another language."""
    return -math.log(word.probability or 1e-30) - word.boost - allowed * len(word.tokens)


def costs_more(words: Sequence[Word], nats_per_token: float) -> bool:
    return sum(_excess_nats(word, nats_per_token) for word in words) > 0


def unwritten_seconds(window: AudioWindow, words: Sequence[Word]) -> np.ndarray:
    """Speech that is far from any word: [phrases, the spaces before, between and after words]."""
    starts = np.array([0, *(word.end + _WORD_MARGIN_S for word in words)])
    ends = np.array([*(word.start - _WORD_MARGIN_S for word in words), window.seconds])
    phrases = np.array(window.phrase_seconds)
    overlaps = np.minimum(phrases[:, 1:], ends) - np.maximum(phrases[:, :1], starts)
    seconds: np.ndarray = overlaps.clip(min=0)
    return seconds
