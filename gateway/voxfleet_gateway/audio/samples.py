"""Operations on float32 samples: downmixing, gain, the STFT, resampling and quantisation."""

import functools
from collections.abc import Iterable
from typing import Any

import av
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Samples = NDArray[np.float32]

_ANTIPHASE_CORRELATION = -0.5
_MIN_RMS = 0.03
_MAX_GAIN = 300
_RMS_FRAME_SAMPLES = 512
_FULL_SCALE = 2**15
_RESAMPLER_PADDING_S = 0.02


def to_mono(channels: Samples) -> Samples:
    """[samples, channels] -> [samples]. A channel in antiphase is inverted, or it would cancel."""
    if channels.shape[1] == 1:
        return channels[:, 0]
    products = np.einsum("ij,ik->jk", channels, channels, dtype=np.float64)
    energies = products.diagonal()
    loudest = energies.argmax()
    antiphase = products[loudest] < _ANTIPHASE_CORRELATION * np.sqrt(energies * energies[loudest])
    weights = (np.where(antiphase, -1, 1) / len(energies)).astype(np.float32)
    mono: Samples = np.einsum("ij,j->i", channels, weights)
    return mono


def normalise_gain(samples: Samples) -> Samples:
    """Amplify very quiet audio and attenuate audio beyond full scale. Leave the rest unchanged."""
    if len(samples) < _RMS_FRAME_SAMPLES:
        return samples
    # A quantile, not the peak, so that a click does not set the level.
    level = float(np.quantile(frame_rms(samples, _RMS_FRAME_SAMPLES), 0.98))
    if 0 < level < _MIN_RMS:
        return samples * np.float32(min(_MIN_RMS / level, _MAX_GAIN))
    return samples * np.float32(0.25 / level) if level > 1 else samples


def frame_rms(samples: Samples, frame_samples: int) -> NDArray[np.float64]:
    """The root mean square of each whole frame."""
    frames = samples[: len(samples) - len(samples) % frame_samples].reshape(-1, frame_samples)
    levels: NDArray[np.float64] = np.sqrt(np.square(frames, dtype=np.float64).mean(axis=1))
    return levels


def stft(samples: Samples, hop: int) -> NDArray[np.complexfloating]:
    """[frames, bins]. A frame is two hops long, and frame n is centred on sample n * hop."""
    padded = np.pad(samples, (hop, hop + -len(samples) % hop))
    spectra: NDArray[np.complexfloating] = np.fft.rfft(
        sliding_window_view(padded, 2 * hop)[::hop] * _root_hann(hop)
    )
    return spectra


def istft(spectra: NDArray[np.complexfloating], hop: int, length: int) -> Samples:
    frames = np.fft.irfft(spectra) * _root_hann(hop)
    samples: Samples = (frames[:-1, hop:] + frames[1:, :hop]).ravel()[:length].astype(np.float32)
    return samples


@functools.cache
def _root_hann(hop: int) -> Samples:
    window: Samples = np.sqrt(np.hanning(2 * hop + 1)[:-1]).astype(np.float32)
    return window


def resample(samples: Samples, from_rate: int, to_rate: int) -> Samples:
    """Resample a whole clip. Blocks of a stream would click where they join."""
    if from_rate == to_rate:
        return samples
    # The resampler returns nothing for a clip shorter than its filter, and may round down.
    padded = np.pad(samples, (0, round(_RESAMPLER_PADDING_S * from_rate)))
    resampler = av.AudioResampler(rate=to_rate)
    frames = resampler.resample(to_frame(padded, from_rate)) + resampler.resample(None)
    return from_frames(frames)[: round(len(samples) * to_rate / from_rate)]


def to_frame(samples: NDArray[Any], rate: int) -> av.AudioFrame:
    format = "s16" if samples.dtype == np.int16 else "flt"
    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples)[None], format, "mono")
    frame.sample_rate = rate
    return frame


def from_frames(frames: Iterable[av.AudioFrame]) -> Samples:
    blocks = [frame.to_ndarray()[0] for frame in frames]
    return np.concatenate([np.empty(0, np.float32), *blocks], dtype=np.float32)


def quantise(samples: Samples) -> NDArray[np.int16]:
    bounded = np.clip(np.nan_to_num(samples), -1, 1 - 1 / _FULL_SCALE)
    levels: NDArray[np.int16] = np.rint(bounded * _FULL_SCALE).astype(np.int16)
    return levels
