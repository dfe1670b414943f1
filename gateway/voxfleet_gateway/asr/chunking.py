"""VAD-based chunking: cuts a recording at its pauses into windows that a model can take.

Each window is contiguous and no two overlap. So no word is transcribed twice, and a time in a
window needs only an offset. A phrase is a span of speech between two pauses.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from voxfleet_gateway.audio.embeddings import Embeddings
from voxfleet_gateway.audio.enhancement import level_speech
from voxfleet_gateway.audio.samples import Samples, frame_rms, normalise_gain
from voxfleet_gateway.audio.vad import FRAME_SAMPLES, FRAME_SECONDS, Span, VadOptions, find_speech
from voxfleet_shared.messages import SAMPLE_RATE
from voxfleet_shared.transcription import Interval


def _frames(seconds: float) -> int:
    return int(seconds / FRAME_SECONDS)


_TAIL = _frames(1.0)
_FULL_PAUSE = _frames(1.0)
"""Any pause this long is as good a place to cut as any other."""
_DRIFT_COST = 0.02
"""The cost of each frame between a pause and the ideal cut, where a frame of pause gains 1."""
_MIN_TO_HALVE = _frames(10)


@dataclass(frozen=True)
class AudioWindow:
    first_frame: int
    samples: Samples
    phrases: tuple[Span, ...]
    """Where the VAD found speech, counted from the window's start."""
    embeddings: Embeddings | None = None
    """A client's own. The samples then only give the length, and the window is never split."""

    @property
    def start_seconds(self) -> float:
        return self.first_frame * FRAME_SECONDS

    @property
    def seconds(self) -> float:
        return len(self.samples) / FRAME_SAMPLES * FRAME_SECONDS

    @property
    def end_seconds(self) -> float:
        return self.start_seconds + self.seconds

    @property
    def phrase_seconds(self) -> tuple[Interval, ...]:
        return tuple((start * FRAME_SECONDS, end * FRAME_SECONDS) for start, end in self.phrases)

    @property
    def speech_seconds(self) -> float:
        return sum(end - start for start, end in self.phrases) * FRAME_SECONDS

    @property
    def speech(self) -> list[Interval]:
        """The phrases, on the recording's clock."""
        return [(self.start_seconds + a, self.start_seconds + b) for a, b in self.phrase_seconds]

    def normalised_samples(self) -> Samples:
        levelled = level_speech(self.samples, self.phrases, FRAME_SAMPLES)
        return np.ascontiguousarray(normalise_gain(levelled))

    def between(self, start_s: float, end_s: float) -> "AudioWindow":
        """The part between two times from the window's start."""
        start = max(0, round(start_s / FRAME_SECONDS))
        return self.part(start, max(start, round(end_s / FRAME_SECONDS)))

    def split_before(self, phrases: Sequence[int]) -> list["AudioWindow"]:
        return self._split([(self.phrases[n - 1][1] + self.phrases[n][0]) // 2 for n in phrases])

    def split_around(self, start_s: float, end_s: float) -> list["AudioWindow"]:
        """Split off the phrases between two times. Return nothing if there are no others."""
        overlaps = [min(b, end_s) - max(a, start_s) for a, b in self.phrase_seconds]
        inside = [n for n, overlap in enumerate(overlaps) if overlap >= max(overlaps) / 2]
        cuts = [n for n in (*inside[:1], *(n + 1 for n in inside[-1:])) if 0 < n < len(overlaps)]
        return self.split_before(cuts) if cuts else []

    def halves(self) -> list["AudioWindow"]:
        """Two parts, or none if the window is one short phrase."""
        length = len(self.samples) // FRAME_SAMPLES
        if pauses := _pauses(self.phrases):
            return self._split([sum(_best_pause(pauses, length // 2)) // 2])
        if length < _MIN_TO_HALVE:
            return []
        return self._split([quietest_frame(self.samples, length // 3, 2 * length // 3)])

    def part(self, start: int, end: int) -> "AudioWindow":
        overlaps = ((max(a, start), min(b, end)) for a, b in self.phrases)
        return AudioWindow(
            self.first_frame + start,
            self.samples[start * FRAME_SAMPLES : end * FRAME_SAMPLES],
            tuple((a - start, b - start) for a, b in overlaps if a < b),
        )

    def _split(self, cuts: Sequence[int]) -> list["AudioWindow"]:
        edges = [0, *cuts, -(-len(self.samples) // FRAME_SAMPLES)]
        parts = (self.part(start, end) for start, end in itertools.pairwise(edges))
        return [part for part in parts if part.phrases]


class VadChunker:
    """Leaves out long silences. It holds about one window, however long the recording is."""

    def __init__(self, window_seconds: float, vad: VadOptions) -> None:
        self._max_frames = _frames(window_seconds)
        self._threshold = vad.threshold
        self._prefix = _frames(vad.prefix_padding_ms / 1000)
        self._silence = _frames(vad.silence_duration_ms / 1000)
        self._first_frame = 0
        self._samples = self._probabilities = np.empty(0, np.float32)

    def feed(self, samples: Samples, probabilities: Samples) -> list[AudioWindow]:
        """`probabilities` are the VAD's, one for each frame of `samples`."""
        self._samples = np.concatenate([self._samples, samples])
        self._probabilities = np.concatenate([self._probabilities, probabilities])
        # A cut is made only when what follows it is known too.
        return self._cut_while_longer_than(self._max_frames + max(self._silence, 2 * _TAIL))

    def finish(self) -> list[AudioWindow]:
        return self._cut_while_longer_than(0)

    def _cut_while_longer_than(self, frames: int) -> list[AudioWindow]:
        windows = []
        while len(self._probabilities) > frames:
            phrases = find_speech(self._probabilities, self._threshold)
            if not phrases:
                self._drop(max(0, len(self._probabilities) - self._prefix - _TAIL))
                break
            if phrases[0][0] > self._prefix:
                self._drop(phrases[0][0] - self._prefix)
                continue
            windows.append(self._take(self._end_of_window(phrases), phrases))
        return windows

    def _take(self, frames: int, phrases: list[Span]) -> AudioWindow:
        window = AudioWindow(self._first_frame, self._samples, tuple(phrases)).part(0, frames)
        self._drop(frames)
        return window

    def _end_of_window(self, phrases: list[Span]) -> int:
        pauses = [pause for pause in _pauses(phrases) if pause[0] <= self._max_frames]
        closing = [pause for pause in pauses if pause[1] - pause[0] >= self._silence]
        if closing:
            start, end = closing[0]
        elif phrases[-1][1] <= self._max_frames:
            return min(phrases[-1][1] + _TAIL, len(self._probabilities), self._max_frames)
        elif pauses:
            start, end = _best_pause(pauses, self._max_frames)
        else:
            return self._forced_cut()
        return min(start + _TAIL, (start + end) // 2, self._max_frames)

    def _forced_cut(self) -> int:
        return quietest_frame(self._samples, 2 * self._max_frames // 3, self._max_frames - _TAIL)

    def _drop(self, frames: int) -> None:
        self._first_frame += frames
        self._samples = self._samples[frames * FRAME_SAMPLES :]
        self._probabilities = self._probabilities[frames:]


class ContiguousChunker(VadChunker):
    """Keeps the silences, and cuts only what will not fit. It drops windows with no speech."""

    def _cut_while_longer_than(self, frames: int) -> list[AudioWindow]:
        windows = []
        while len(self._probabilities) > frames:
            phrases = find_speech(self._probabilities, self._threshold)
            windows.append(self._take(self._end_of_window(phrases), phrases))
        return [window for window in map(self._prepare, windows) if window.phrases]

    def _prepare(self, window: AudioWindow) -> AudioWindow:
        return window

    def _end_of_window(self, phrases: list[Span]) -> int:
        length = len(self._probabilities)
        if length <= self._max_frames:
            return length
        earliest = self._max_frames // 2
        gaps = _pauses([(0, 0), *phrases, (length, length)])
        late = [(max(start, earliest), min(end, self._max_frames)) for start, end in gaps]
        if pauses := [(start, end) for start, end in late if start < end]:
            start, end = _best_pause(pauses, self._max_frames)
            return max((start + end) // 2, end - _TAIL)
        return self._forced_cut()


class UnfilteredChunker(ContiguousChunker):
    """Also keeps the windows in which the VAD finds no speech, each as one phrase.

    A threshold of 0 would too, but would hide the pauses, which place the cuts and time the words.
    """

    def _prepare(self, window: AudioWindow) -> AudioWindow:
        frames = len(window.samples) // FRAME_SAMPLES
        if window.phrases or frames < _TAIL or not window.samples.any():
            return window
        return replace(window, phrases=((0, frames),))


def _pauses(phrases: Sequence[Span]) -> list[Span]:
    return [(before[1], after[0]) for before, after in itertools.pairwise(phrases)]


def _best_pause(pauses: Sequence[Span], ideal: int) -> Span:
    """A long pause most likely ends a sentence."""
    return max(
        pauses, key=lambda p: min(p[1] - p[0], _FULL_PAUSE) - _DRIFT_COST * abs(p[0] - ideal)
    )


def quietest_frame(samples: Samples, first: int, last: int) -> int:
    """Where speech has no pause, the likeliest gap between two words."""
    levels = frame_rms(samples[first * FRAME_SAMPLES : last * FRAME_SAMPLES], FRAME_SAMPLES)
    return first + 2 + int(np.convolve(levels, np.ones(4), "valid").argmin())


def split_embeddings(embeddings: Embeddings, max_seconds: float) -> Iterator[AudioWindow]:
    """The windows are of equal length, since embeddings do not show where the pauses are."""
    rate, length = embeddings.tokens_per_second, len(embeddings.rows)
    count = math.ceil(length / math.ceil(max_seconds * rate))
    for start, end in itertools.pairwise(length * n // count for n in range(count + 1)):
        name = embeddings.name if count == 1 else f"{embeddings.name}:{start}:{end}"
        part = Embeddings(name, embeddings.rows[start:end], rate)
        silence = np.zeros(round(part.seconds * SAMPLE_RATE), np.float32)
        yield AudioWindow(round(start / rate / FRAME_SECONDS), silence, (), part)
