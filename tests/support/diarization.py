"""Computes the diarization error rate (DER), and joins single-speaker clips into dialogues."""

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voxfleet_shared.messages import SAMPLE_RATE

Turn = Mapping[str, Any]
"""Has `start`, `end` and `speaker`."""

_STEP_S = 0.01
_COLLAR_S = 0.25
_BRIDGED_S = 2.0
_QUIET = 0.1


def diarization_error_rate(
    pairs: Iterable[tuple[Sequence[Turn], Sequence[Turn]]], full: bool = False
) -> float:
    """DER in percent, over (reference, hypothesis) pairs: missed, false alarm and confused time."""
    wrong, spoken = np.sum([errors(*pair, full) for pair in pairs], axis=0)
    return float(100 * wrong / spoken)


def errors(
    reference: Sequence[Turn], hypothesis: Sequence[Turn], full: bool = False
) -> tuple[float, float]:
    """Seconds wrong and seconds of speech, outside the collars and the reference's overlaps.

    `full` scores everything: no collar, overlaps included, and no pauses bridged.
    """
    times = np.arange(_STEP_S / 2, max(t["end"] for t in [*reference, *hypothesis]), _STEP_S)
    bridged_s = 0 if full else _BRIDGED_S
    true, predicted = (_activity(each, times, bridged_s) for each in (reference, hypothesis))
    scored = true.sum(axis=0) <= 1
    for edge in np.nonzero(np.diff(true, prepend=False, append=False))[1]:
        scored &= np.abs(times - edge * _STEP_S) > _COLLAR_S
    scored |= full
    true, predicted = true[:, scored].astype(int), predicted[:, scored].astype(int)
    wrong = np.maximum(true.sum(axis=0), predicted.sum(axis=0)).sum() - _best_match(
        true @ predicted.T
    )
    return wrong * _STEP_S, true.sum() * _STEP_S


def _activity(
    turns: Sequence[Turn], times: NDArray[np.float64], bridged_s: float
) -> NDArray[np.bool_]:
    """[speakers, times], with each speaker's short pauses bridged."""
    speakers = sorted({turn["speaker"] for turn in turns})
    active = np.zeros((len(speakers), len(times)), bool)
    for row, speaker in zip(active, speakers, strict=True):
        reached = -np.inf
        for start, end in sorted((t["start"], t["end"]) for t in turns if t["speaker"] == speaker):
            start = reached if start - reached <= bridged_s else start
            row[slice(*np.searchsorted(times, (start, end)))] = True
            reached = max(reached, end)
    return active


def _best_match(shared: NDArray[np.int64]) -> int:
    """The most that a one-to-one pairing of rows with columns can add up to."""
    best = {0: 0}  # By the set of rows used.
    for column in shared.T:
        for (used, total), row in itertools.product(list(best.items()), np.flatnonzero(column)):
            if not used >> row & 1:
                best[used | 1 << row] = max(best.get(used | 1 << row, 0), total + column[row])
    return max(best.values())


def speaker_count(turns: Sequence[Turn], least_s: float = 0) -> int:
    """How many speak for at least so long."""
    seconds: Counter[str] = Counter()
    for turn in turns:
        seconds.update({turn["speaker"]: turn["end"] - turn["start"]})
    return sum(each >= least_s for each in seconds.values())


def dialogue(
    clips: Iterable[tuple[str, NDArray[np.float32]]], pause_s: float = 0.5
) -> tuple[NDArray[np.float32], list[Turn]]:
    """Each clip is a speaker and their samples. Silence is trimmed from its ends."""
    parts, turns, at = [], [], 0.0
    for speaker, samples in clips:
        loud = np.flatnonzero(np.abs(samples) > _QUIET * np.abs(samples).max())
        parts += [samples[loud[0] : loud[-1]], np.zeros(round(pause_s * SAMPLE_RATE), np.float32)]
        turns.append({"start": at, "end": at + len(parts[-2]) / SAMPLE_RATE, "speaker": speaker})
        at = turns[-1]["end"] + pause_s
    return np.concatenate(parts), turns
