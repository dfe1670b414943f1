"""Removes from one channel the bleed of the others: crosstalk, echo, or a plain copy.

For each other channel, GCC-PHAT finds the spans in which both carry the same sound, with its delay
and the difference in level, which says whose it is. The other's spectrogram then predicts the
bleed. Frames that hold nothing more are muted, and in the rest the prediction is subtracted. Level
alone never mutes anything, so a quiet side is kept, and a channel with no bleed is unchanged.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from voxfleet_gateway.audio.samples import Samples, istft, stft
from voxfleet_shared.messages import SAMPLE_RATE

HOP = 256
SPEECH_BINS = slice(4, 116)
"""125 to 3,600 Hz, which a telephone carries too."""

_BLOCK_SAMPLES = 20 * SAMPLE_RATE
_CONTEXT_SAMPLES = 2 * SAMPLE_RATE
_TINY = 1e-12

_SPAN_SAMPLES = 2**15
_MAX_DELAY_SAMPLES = SAMPLE_RATE * 6 // 10
_MIN_PEAK = 18
"""In standard deviations of the cross-correlation. Two unrelated voices reach about 14."""
_MAX_REMEMBERED_MATCHES = 600
_MIN_MATCHES = 3
_MIN_ACOUSTIC_DELAY = SAMPLE_RATE // 2000
_LEVEL_MARGIN_DB = 6
_MAX_DUPLICATE_DB = 13

_REVERB_DECAY = 0.75
"""Of power, in each frame. It is that of a room with a reverberation time of 0.8 s."""
_EXCESS = 6
"""A bin with this many times the predicted power is the channel's own."""
_MIN_OWN_SHARE = 0.4
_MIN_OWN_FRAMES = 4
_HANGOVER_FRAMES = 12
_OVERSUBTRACTION = 2


class _Match(NamedTuple):
    """The same sound in two channels."""

    delay: int
    """By how many samples the second channel's is the later."""
    level_db: float
    """By how much the second channel's is the louder."""


class BleedFilter:
    """Serves one channel of one recording."""

    def __init__(self, channel: int, count: int) -> None:
        self._channel, self._count = channel, count
        self._matches: dict[int, deque[_Match]] = {
            other: deque(maxlen=_MAX_REMEMBERED_MATCHES)
            for other in range(count)
            if other != channel
        }

    @property
    def is_duplicate(self) -> bool:
        """Whether what it shared with another channel was too loud to be bleed."""
        levels = (
            np.median([it.level_db for it in each]) for each in self._matches.values() if each
        )
        return any(abs(level) < _MAX_DUPLICATE_DB for level in levels)

    def filter(self, pieces: Iterable[Samples]) -> Iterator[Samples]:
        """[samples, channels] -> [samples]. Blocks overlap, since bleed crosses their edges."""
        buffer, done = np.empty((self._count, 0), np.float32), 0
        for piece in pieces:
            channels = piece.T[: self._count]
            channels = np.pad(channels, ((0, self._count - len(channels)), (0, 0)))
            buffer = np.concatenate([buffer, channels], axis=1)
            if (end := buffer.shape[1] - _CONTEXT_SAMPLES) >= done + _BLOCK_SAMPLES:
                yield self._filter_block(buffer)[done:end]
                buffer, done = buffer[:, end - _CONTEXT_SAMPLES :], _CONTEXT_SAMPLES
        if buffer.shape[1]:
            yield self._filter_block(buffer)[done:]

    def _filter_block(self, channels: Samples) -> Samples:
        own: Samples = channels[self._channel]
        sources = []
        for other, history in self._matches.items():
            # Both channels' filters compute this alike, so they never both give a sound away.
            first, second = sorted([self._channel, other])
            matches = _find_matches(channels[first], channels[second])
            history.extend(matches)
            if not matches:
                continue
            balance_db, sign = _balance_db(history), 1 if other == first else -1
            delays = [sign * it.delay for it in matches if sign * (it.level_db - balance_db) < 0]
            if delays:
                delay = sorted(delays)[len(delays) // 2]
                sources.append(_delayed(channels[other], delay) * 10 ** (sign * balance_db / 20))
        return _suppress(own, sources) if sources else own


def _delayed(samples: Samples, delay: int) -> Samples:
    padded = np.pad(samples, abs(delay))
    return padded[abs(delay) - delay :][: len(samples)]


def _find_matches(first: Samples, second: Samples) -> list[_Match]:
    size, matches = _SPAN_SAMPLES, []
    window = np.hanning(size).astype(np.float32)
    scale = size // (2 * HOP)
    band = slice(SPEECH_BINS.start * scale, SPEECH_BINS.stop * scale)
    margin = size // 2 + _MAX_DELAY_SAMPLES
    own, other = (np.pad(each, (margin, margin + size // 4)) for each in (second, first))
    delays = np.arange(-_MAX_DELAY_SAMPLES, _MAX_DELAY_SAMPLES + 1)
    for start in range(_MAX_DELAY_SAMPLES, len(own) - size - _MAX_DELAY_SAMPLES, size // 4):
        mine, theirs = (each[start : start + size] * window for each in (own, other))
        if not (mine.any() and theirs.any()):
            continue
        cross = np.fft.rfft(mine)[band] * np.fft.rfft(theirs)[band].conj()
        whitened = np.pad(cross / (np.abs(cross) + _TINY), (band.start, 0))
        correlation = np.abs(np.fft.irfft(whitened, size)[delays])
        if correlation.max() > _MIN_PEAK * np.sqrt(np.square(correlation).mean()):
            delay = int(delays[correlation.argmax()])
            theirs = other[start - delay : start - delay + size] * window
            ratio = (np.square(mine).sum() + _TINY) / (np.square(theirs).sum() + _TINY)
            matches.append(_Match(delay, 10 * float(np.log10(ratio))))
    return matches


def _balance_db(matches: Sequence[_Match]) -> float:
    """How much louder a sound must be in the second channel than in the first, to be the second's.

    That is 0, unless the channels' gains differ, or a voice is about as loud in both.
    """
    delays, levels = np.array(matches).T
    low, middle, high = map(float, np.quantile(levels, [0.15, 0.5, 0.85]))
    margin = _LEVEL_MARGIN_DB
    firsts, seconds = levels[delays > _MIN_ACOUSTIC_DELAY], levels[delays < -_MIN_ACOUSTIC_DELAY]
    if min(len(firsts), len(seconds)) >= _MIN_MATCHES:  # A voice reaches its own microphone first.
        first, second = float(np.median(firsts)), float(np.median(seconds))
        if second - first > margin:
            return (first + second) / 2
    if high - low < margin and abs(middle) < margin:  # One channel is a copy of the other.
        return middle + margin if middle < margin / 2 else middle - margin
    if high - low > 2 * margin and min(abs(low), abs(high)) < margin:  # Two voices, one near 0.
        return min(max(0, low + margin), high - margin)
    return 0


def _suppress(own: Samples, sources: Iterable[Samples]) -> Samples:
    spectra = stft(own, HOP)
    power = np.square(np.abs(spectra)) + _TINY
    bleed = sum(_predict_bleed(power, source) for source in sources) + np.zeros_like(power)
    noise = 3 * np.quantile(power, 0.2, axis=0)
    total, predicted = (each[:, SPEECH_BINS].sum(axis=1) for each in (power, bleed))
    excess = (power * (power > _EXCESS * (bleed + noise)))[:, SPEECH_BINS].sum(axis=1)
    is_own = _count_near(excess > _MIN_OWN_SHARE * total, _MIN_OWN_FRAMES) > _MIN_OWN_FRAMES
    is_kept = (_count_near(is_own, _HANGOVER_FRAMES) > 0) | (predicted < 0.05 * total)
    gains = np.maximum(0, 1 - _OVERSUBTRACTION * bleed / power) * is_kept[:, None]
    return istft(spectra * gains, HOP, len(own))


def _predict_bleed(power: Samples, source: Samples) -> Samples:
    """The power in each bin that comes from `source`, which has been aligned and balanced."""
    direct = np.square(np.abs(stft(source, HOP))) + _TINY
    tail = direct.copy()
    for frame in range(1, len(tail)):
        np.maximum(tail[frame], _REVERB_DECAY * tail[frame - 1], out=tail[frame])
    is_louder = tail[:, SPEECH_BINS].sum(axis=1) > power[:, SPEECH_BINS].sum(axis=1)
    if not is_louder.any():
        return np.zeros_like(power)
    # The path's gain at each frequency, from where the source is strongest. A median ignores the
    # frames in which this channel's own speaker overlaps.
    strongest = np.argsort(direct[is_louder], axis=0)[-max(1, is_louder.sum() // 8) :]
    gain = np.median(np.take_along_axis((power / tail)[is_louder], strongest, axis=0), axis=0)
    bleed: Samples = np.minimum(gain, 1) * tail * is_louder[:, None]
    return bleed


def _count_near(flags: NDArray[np.bool_], reach: int) -> NDArray[np.int_]:
    counts: NDArray[np.int_] = sliding_window_view(np.pad(flags, reach), 2 * reach + 1).sum(axis=1)
    return counts
