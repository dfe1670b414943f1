"""Language identification for a window, and code-switching within it.

Whisper decodes a window in one language, and drops or translates the rest. An encoder state
mostly reflects the audio at its position, so a phrase's slice of them gives its language cheaply.
"""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from voxfleet_services.families.whisper.decoders.decoder import Decoder, Indices, W
from voxfleet_services.nn.config import POSITIONS_PER_SECOND
from voxfleet_shared.transcription import TranscribeTask

_MIN_PROBE_S = 2.0
_CLEAR_PAUSE_S, _MIN_PROBE_AFTER_PAUSE_S = 0.5, 1.0
_TAIL_POSITIONS = 10
"""The window's end goes with each slice, because the decoder expects to see some padding."""
_CONFIDENT = 0.6
_RULED_OUT = 0.1

Probabilities = dict[str, float]


@dataclass(frozen=True)
class DetectedLanguage:
    language: str
    probability: float
    changes: tuple[int, ...] = ()
    """The phrases before which the language changes."""


def detect_language(
    decoder: Decoder[W], window: W, task: TranscribeTask, known: Collection[str], length: int
) -> DetectedLanguage:
    """`known` holds the model's languages, and `length` is the window's, in positions."""
    candidates = task.decoding.languages or tuple(known)
    if len(candidates) == 1:
        return DetectedLanguage(candidates[0], 1.0)

    def probabilities(positions: Indices | None = None) -> Probabilities:
        by_code = decoder.detect_language(window, positions)
        total = sum(by_code[code] for code in candidates) or 1.0
        return {code: by_code[code] / total for code in candidates}

    language = _likeliest(whole := probabilities())
    groups = _group_phrases(task.phrases)
    if len(groups) < 2:
        return DetectedLanguage(language, whole[language])
    positions, slices = np.arange(length), []
    for group in groups:
        seconds = task.phrases[group[0]][0], task.phrases[group[-1]][1]
        first, last = (round(each * POSITIONS_PER_SECOND) for each in seconds)
        own = np.concatenate([positions[first:last], positions[-_TAIL_POSITIONS:]])
        slices.append((group[0], _slice_language(probabilities(own), language)))
    changes = tuple(at for (_, a), (at, b) in itertools.pairwise(slices) if a != b)
    return DetectedLanguage(language, whole[language], changes)


def _likeliest(probabilities: Probabilities) -> str:
    return max(probabilities, key=probabilities.__getitem__)


def _slice_language(own: Probabilities, window_language: str) -> str | None:
    """The rest of the window blurs a slice, which may show only that it is some other language."""
    if own[window_language] >= _RULED_OUT:
        return window_language
    return _likeliest(own) if max(own.values()) >= _CONFIDENT else None


def _group_phrases(phrases: Sequence[tuple[float, float]]) -> list[list[int]]:
    """Join each phrase that is too short to judge to the neighbour across the shorter pause."""
    groups = [[index] for index in range(len(phrases))]

    def seconds(at: int) -> float:
        return phrases[groups[at][-1]][1] - phrases[groups[at][0]][0]

    def pause_before(at: int) -> float:
        return phrases[groups[at][0]][0] - phrases[groups[at - 1][-1]][1]

    def too_short(at: int) -> bool:
        clear = pause_before(at) >= _CLEAR_PAUSE_S
        shortest = _MIN_PROBE_AFTER_PAUSE_S if clear else _MIN_PROBE_S
        return min(seconds(at - 1), seconds(at)) < shortest

    while joinable := list(filter(too_short, range(1, len(groups)))):
        at = min(joinable, key=pause_before)
        groups[at - 1] += groups.pop(at)
    return groups
