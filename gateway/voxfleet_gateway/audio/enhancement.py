"""Makes speech easier to detect and to transcribe: background suppression, and levelling."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from voxfleet_gateway.audio.samples import Samples, frame_rms, istft, stft

_FLOOR = 1e-6
"""Below any recorded sound. It keeps logarithms and ratios finite."""

_FFT_SAMPLES = 2048
"""Long enough that a steady note is a sharp peak, while a voice's moving harmonics are smeared."""
_HOP_SAMPLES = _FFT_SAMPLES // 2
_PEAK_BINS, _MAX_PEAK = 21, 3.0
_STEADY_HOPS, _OVERSUBTRACTION, _MIN_MASK = 7, 1.5, 0.1

_ENVELOPE_FRAMES = 33
"""A dip shorter than this, about a second, is one speaker's own dynamics."""
_DEFICITS_DB, _GAINS_DB = (16, 22, 70), (0, 12, 60)
"""The gain for speech that is so far below the loudest. Ordinary variation gets none."""


def suppress_background(samples: Samples) -> Samples:
    """Attenuate music and steady noise. The result is too distorted for anything but the VAD."""
    spectra = stft(samples, _HOP_SAMPLES)
    logs = np.log(np.abs(spectra) + _FLOOR)  # [hops, bins]
    peak_clipping = np.minimum(1, _MAX_PEAK * np.exp(_moving_mean(logs.T, _PEAK_BINS).T - logs))
    subtraction = 1 - _OVERSUBTRACTION * np.exp(_moving_mean(logs, _STEADY_HOPS) - logs)
    masked = spectra * peak_clipping * np.maximum(subtraction, _MIN_MASK)
    return istft(masked, _HOP_SAMPLES, len(samples))


def level_speech(samples: Samples, phrases: Sequence[tuple[int, int]], frame: int) -> Samples:
    """Amplify speech that is far quieter than the rest, which a model would take for background.

    `phrases` are counted in frames of `frame` samples. Evenly loud audio is returned unchanged.
    """
    levels = frame_rms(samples, frame) + _FLOOR
    spoken = [at for start, end in phrases if len(at := np.arange(start, min(end, len(levels))))]
    if not spoken:
        return samples
    envelope = np.concatenate([_envelope(levels[at]) for at in spoken])
    loud = np.quantile(envelope, 0.9)
    gains_db = np.interp(20 * np.log10(loud / envelope), _DEFICITS_DB, _GAINS_DB)
    if not gains_db.any():
        return samples
    # The gain changes gradually over each pause, but never makes a sound there louder than speech.
    frames = np.arange(len(levels))
    gains = 10 ** (np.interp(frames, np.concatenate(spoken), gains_db) / 20)
    gains = np.minimum(gains, np.maximum(1, loud / levels))
    gains = _neighbours(gains, 3).min(axis=-1)
    smooth: NDArray[np.float64] = np.interp(np.arange(len(samples)), (frames + 0.5) * frame, gains)
    return (samples * smooth).astype(np.float32)


def _envelope(levels: NDArray[np.float64]) -> NDArray[np.float64]:
    """A morphological closing: it fills the dips between syllables, and keeps a step in place."""
    peaks = _neighbours(levels, _ENVELOPE_FRAMES).max(axis=-1)
    closed: NDArray[np.float64] = _neighbours(peaks, _ENVELOPE_FRAMES).min(axis=-1)
    return closed


def _neighbours(values: NDArray[np.float64], count: int) -> NDArray[np.float64]:
    return sliding_window_view(np.pad(values, count // 2, "edge"), count)


def _moving_mean(rows: Samples, count: int) -> Samples:
    sums = np.pad(rows, ((count // 2 + 1, count // 2), (0, 0)), "reflect").cumsum(axis=0)
    means: Samples = (sums[count:] - sums[:-count]) / count
    return means
