"""Mixing and gain, for recordings that were not saved with a recogniser in mind."""

import numpy as np
from numpy.typing import NDArray

Samples = NDArray[np.float32]

_OPPOSED_CORRELATION = -0.5
_QUIETEST_LEVEL = 0.03
_MOST_GAIN = 300
_LEVEL_SAMPLES = 512


def to_mono(channels: Samples) -> Samples:
    """[samples, channels] -> [samples]. A channel in opposite phase is turned over."""
    if channels.shape[1] == 1:
        return channels[:, 0]
    products = np.einsum("ij,ik->jk", channels, channels, dtype=np.float64)
    energies = products.diagonal()
    loudest = energies.argmax()
    opposed = products[loudest] < _OPPOSED_CORRELATION * np.sqrt(energies * energies[loudest])
    weights = (np.where(opposed, -1, 1) / len(energies)).astype(np.float32)
    mono: Samples = np.einsum("ij,j->i", channels, weights)
    return mono


def levelled(samples: Samples) -> Samples:
    """Raise very quiet audio and lower what is beyond full scale. The rest is left as it is."""
    if len(samples) < _LEVEL_SAMPLES:
        return samples
    # The loud end of the range, without the few frames that a click would set.
    level = float(np.quantile(loudness(samples, _LEVEL_SAMPLES), 0.98))
    if 0 < level < _QUIETEST_LEVEL:
        return samples * np.float32(min(_QUIETEST_LEVEL / level, _MOST_GAIN))
    return samples * np.float32(0.25 / level) if level > 1 else samples


def loudness(samples: Samples, frame_samples: int) -> NDArray[np.float64]:
    """The root mean square of each whole frame."""
    frames = samples[: len(samples) - len(samples) % frame_samples].reshape(-1, frame_samples)
    levels: NDArray[np.float64] = np.sqrt(np.square(frames, dtype=np.float64).mean(axis=1))
    return levels
