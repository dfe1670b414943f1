"""Detects narrowband speech, such as a phone call's, and gives it thresholds of its own.

A speaker model hears the missing band as part of each voice, so any two sound more alike.
"""

from collections.abc import Iterable
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from voxfleet_gateway.audio.samples import Samples, stft
from voxfleet_shared.messages import SAMPLE_RATE, Threshold

_HOP = 256
_LOW_BAND_HZ, _HIGH_BAND_HZ = (300, 3400), (5600, 7200)
_MIN_HIGH_BAND_RATIO = 10 ** (-50 / 10)
_NOISE_QUANTILE, _NOISE_MARGIN = 0.1, 2


class Voice(Protocol):
    @property
    def narrowband(self) -> float:
        """The share of its speech that is narrowband."""


def threshold_at(threshold: Threshold, narrowband: float) -> float:
    return float(np.interp(narrowband, (0, 1), threshold))


def pair_thresholds(
    threshold: Threshold, rows: Iterable[Voice], columns: Iterable[Voice]
) -> NDArray[np.float64]:
    """Two voices sound more alike only as far as both are narrowband."""
    shares = ([each.narrowband for each in voices] for voices in (rows, columns))
    return np.asarray(np.interp(np.minimum.outer(*shares), (0, 1), threshold))


def narrowband_share(samples: Samples, spans: NDArray[np.float64]) -> float:
    """Of the `spans`, which are in seconds from the first sample."""
    edges = (spans * SAMPLE_RATE).round().astype(int).clip(0)
    return float(np.mean([_is_narrowband(samples[start:end]) for start, end in edges]))


def _is_narrowband(samples: Samples) -> bool:
    """Whether the high band has no speech. It may have hiss, which is steady."""
    powers = np.abs(stft(samples, _HOP)) ** 2
    frequencies = np.fft.rfftfreq(2 * _HOP, 1 / SAMPLE_RATE)
    bands = (np.searchsorted(frequencies, band) for band in (_LOW_BAND_HZ, _HIGH_BAND_HZ))
    # The first and last frames hold the clicks of the span's own edges.
    low, high = (powers[1:-2, first:stop].sum(axis=1) for first, stop in bands)
    if not len(low):
        return False
    speech = high.mean() - _NOISE_MARGIN * np.quantile(high, _NOISE_QUANTILE)
    return bool(speech < _MIN_HIGH_BAND_RATIO * low.mean())
