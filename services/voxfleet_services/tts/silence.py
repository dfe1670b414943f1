"""The silence around a text chunk's speech: almost none before it, and a natural gap after it."""

import numpy as np
import regex
from numpy.typing import NDArray

Samples = NDArray[np.float32]

_WINDOW_S = 0.005
_MARGIN_S = 0.025
"""Kept on each side, because a soft sound begins and ends below the threshold."""
_THRESHOLD = 10 ** (-52 / 20)

_LAST_MARK = regex.compile(
    r"(?r)(?:(?P<sentence>[\p{STerm}…])|[\p{Term}—–])[\s\p{Pe}\p{Pf}\"'“]*\Z"
)
_SENTENCE_GAP_S, _CLAUSE_GAP_S = 0.22, 0.15


def gap_after(text: str) -> float:
    """The seconds of silence that the text's last mark calls for."""
    if not (mark := _LAST_MARK.match(text)):
        return 0
    return _SENTENCE_GAP_S if mark["sentence"] else _CLAUSE_GAP_S


def audible(samples: Samples, rate: int) -> range:
    """From just before the first sound to just after the last. Empty if there is none."""
    window, margin = round(_WINDOW_S * rate), round(_MARGIN_S * rate)
    levels = np.pad(samples, (0, -len(samples) % window)).reshape(-1, window).std(axis=1)
    if not len(loud := np.flatnonzero(levels > _THRESHOLD) * window):
        return range(0)
    return range(max(0, loud[0] - margin), min(len(samples), loud[-1] + window + margin))


def silence(seconds: float, rate: int) -> Samples:
    return np.zeros(round(seconds * rate), np.float32)
