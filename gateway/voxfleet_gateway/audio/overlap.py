"""Detects different speech on two channels at once, of which a downmix keeps only one.

The same speech in both channels has a similar spectrogram in each, whatever its level, delay,
equalisation or reverberation. The VAD runs only where the spectrograms differ.
"""

import asyncio

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from voxfleet_gateway.audio.crosstalk import HOP, SPEECH_BINS
from voxfleet_gateway.audio.samples import Samples, normalise_gain, stft
from voxfleet_gateway.audio.vad import FRAME_SAMPLES, Vad, VadOptions
from voxfleet_shared.messages import SAMPLE_RATE

_MAX_CHANNELS = 8
_MAX_COMPARED = 3
"""The loudest channels of each block. Comparing all of 5.1 sound would cost too much."""
_BLOCK_SAMPLES = 10 * SAMPLE_RATE
# These count the spectrogram's frames, of 16 ms.
_SPAN = 128
_STEP = 32
_MAX_DELAY = 32
_LEVELLING = 48
_MIN_BOTH_ACTIVE = 32
_MIN_BOTH_SPEAKING = 64
"""Of a span. A shorter overlap is a backchannel, or a change of turn."""
_MAX_SIMILARITY = 0.25
_ACTIVE_OVER_FLOOR = 4
_MONO_DIFFERENCE = 0.01
_TINY = 1e-9


class OverlapDetector:
    """Is fed one recording. It stops working at the first overlap."""

    def __init__(self, session: onnxruntime.InferenceSession) -> None:
        self._session = session
        self._buffer: Samples = np.empty((0, 1), np.float32)
        self._fed_samples = 0
        self._found_at: float | None = None

    def feed(self, channels: Samples) -> None:
        """`channels` is [samples, channels]."""
        channels = channels[:, :_MAX_CHANNELS]
        if channels.shape[1] != self._buffer.shape[1]:
            self._examine()
            self._buffer = channels[:0]
        self._fed_samples += len(channels)
        if channels.shape[1] > 1 and self._found_at is None:
            self._buffer = np.concatenate([self._buffer, channels])
            if len(self._buffer) >= _BLOCK_SAMPLES:
                self._examine()
                self._buffer = self._buffer[-_SPAN * HOP :]

    async def finish(self) -> float | None:
        """The time of the first overlap, if there was one."""
        if len(self._buffer):
            await asyncio.to_thread(self._examine)
        return self._found_at

    def _examine(self) -> None:
        if self._found_at is not None or len(self._buffer) < _MIN_BOTH_SPEAKING * HOP:
            return
        loudest, *others = sorted(self._buffer.T.copy(), key=lambda each: -_energy(each))
        for other in others[: _MAX_COMPARED - 1]:
            if not other.any() or _energy(loudest - other) < _MONO_DIFFERENCE * _energy(other):
                continue
            if (frame := self._first_overlap(loudest, other)) is not None:
                self._found_at = (self._fed_samples - len(other) + frame * HOP) / SAMPLE_RATE
                return

    def _first_overlap(self, louder: Samples, quieter: Samples) -> int | None:
        one, other = (np.abs(stft(each, HOP)[:, SPEECH_BINS]) for each in (louder, quieter))
        active = _is_active(one) & _is_active(other)
        starts = range(0, max(1, len(one) - _SPAN + _STEP), _STEP)
        spans = [slice(start, start + _SPAN) for start in starts]
        spans = [span for span in spans if active[span].sum() >= _MIN_BOTH_ACTIVE]
        if not spans:
            return None
        # Give both the same mean spectrum, which undoes any equalisation.
        balance = np.sqrt((other.std(axis=0) + _TINY) / (one.std(axis=0) + _TINY))
        one, other = _level(one * balance), _level(other / balance)
        spans = [span for span in spans if _differ(one, other, span, max_delay=0)]
        speaking = np.ones(len(one), bool)
        for samples in (quieter, louder):
            if spans:
                vad = Vad(self._session)  # Its search for hidden speech would cost too much here.
                speech = vad.raw_probabilities(normalise_gain(samples)) >= VadOptions.threshold
                speaking &= np.resize(speech.repeat(FRAME_SAMPLES // HOP), len(speaking))
                spans = [span for span in spans if speaking[span].sum() >= _MIN_BOTH_SPEAKING]
        for span in spans:  # Trying every delay costs more than the VAD, so it comes last.
            if _differ(one, other, span, _MAX_DELAY):
                return span.start + int(speaking[span].argmax())
        return None


def _energy(samples: Samples) -> float:
    return float(np.einsum("i,i", samples, samples))


def _is_active(magnitudes: Samples) -> NDArray[np.bool_]:
    power = np.square(magnitudes).sum(axis=1)
    is_active: NDArray[np.bool_] = power > _ACTIVE_OVER_FLOOR * np.quantile(power, 0.05)
    return is_active


def _level(magnitudes: Samples) -> Samples:
    """Even out the loudness, so that a voice resembles its bleed even at a change of turn."""
    power = np.convolve(np.square(magnitudes).sum(axis=1), np.hanning(_LEVELLING), "same")
    levelled: Samples = (magnitudes / np.sqrt(power + _TINY)[:, None]).astype(np.float32)
    return levelled


def _differ(one: Samples, other: Samples, span: slice, max_delay: int) -> bool:
    """Whether two spectrograms are uncorrelated over a span, at every delay."""
    own = _detail(one[span])
    for delay in sorted(range(-max_delay, max_delay + 1), key=abs):
        start = min(max(span.start + delay, 0), len(other))
        theirs = _detail(other[start : span.start + delay + len(own)])
        mine = own[start - span.start - delay :][: len(theirs)]
        scale = np.sqrt(_energy(mine.ravel()) * _energy(theirs.ravel()))
        if np.einsum("ij,ij", mine, theirs) > _MAX_SIMILARITY * scale:
            return False
    return True


def _detail(spectrogram: Samples) -> Samples:
    """Without the mean spectrum and the loudness, which any two voices have in common."""
    centred = spectrogram - spectrogram.mean(axis=0)
    detail: Samples = centred - centred.mean(axis=1, keepdims=True)
    return detail
