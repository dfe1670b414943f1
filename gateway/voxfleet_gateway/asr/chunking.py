"""Cuts a recording at its pauses into windows that a model can take.

A window is an unbroken stretch of the recording and no two overlap, so no word is heard twice and
a time in a window is a time in the recording, less its start. Long silences belong to no window.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from voxfleet_gateway.audio.embeddings import Embeddings
from voxfleet_gateway.audio.levels import Samples, loudness
from voxfleet_gateway.audio.vad import FRAME_SAMPLES, FRAME_SECONDS, Span, VadOptions, find_speech
from voxfleet_shared.messages import SAMPLE_RATE


def _frames(seconds: float) -> int:
    return int(seconds / FRAME_SECONDS)


_TAIL = _frames(1.0)
_FULL_PAUSE = _frames(1.0)
"""Any pause this long is as good a place to cut as any other."""
_DRIFT_COST = 0.02
"""What a frame's distance from the ideal place costs, against a frame of pause."""
_SHORTEST_TO_HALVE = _frames(10)


@dataclass(frozen=True)
class Window:
    first_frame: int
    samples: Samples
    phrases: tuple[Span, ...]
    """Where there is speech, counted from the window's start."""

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
    def phrase_seconds(self) -> tuple[tuple[float, float], ...]:
        return tuple((start * FRAME_SECONDS, end * FRAME_SECONDS) for start, end in self.phrases)

    @property
    def speech_seconds(self) -> float:
        return sum(end - start for start, end in self.phrases) * FRAME_SECONDS

    @property
    def speech(self) -> list[tuple[float, float]]:
        """The phrases, on the recording's clock."""
        return [(self.start_seconds + a, self.start_seconds + b) for a, b in self.phrase_seconds]

    def between(self, start_s: float, end_s: float) -> "Window":
        """The part between two times from the window's start."""
        start = max(0, round(start_s / FRAME_SECONDS))
        return self.part(start, max(start, round(end_s / FRAME_SECONDS)))

    def split_before(self, phrases: Sequence[int]) -> list["Window"]:
        return self._split([(self.phrases[n - 1][1] + self.phrases[n][0]) // 2 for n in phrases])

    def isolating(self, start_s: float, end_s: float) -> list["Window"]:
        """Parts that set the phrases of a stretch apart from the rest, if there is a rest."""
        overlaps = [min(b, end_s) - max(a, start_s) for a, b in self.phrase_seconds]
        inside = [n for n, overlap in enumerate(overlaps) if overlap >= max(overlaps) / 2]
        cuts = [n for n in (*inside[:1], *(n + 1 for n in inside[-1:])) if 0 < n < len(overlaps)]
        return self.split_before(cuts) if cuts else []

    def halves(self) -> list["Window"]:
        """Two parts, or none if the window is one short phrase."""
        length = len(self.samples) // FRAME_SAMPLES
        if pauses := _pauses(self.phrases):
            return self._split([sum(_best_pause(pauses, length // 2)) // 2])
        if length < _SHORTEST_TO_HALVE:
            return []
        return self._split([_quietest(self.samples, length // 3, 2 * length // 3)])

    def part(self, start: int, end: int) -> "Window":
        overlaps = ((max(a, start), min(b, end)) for a, b in self.phrases)
        return Window(
            self.first_frame + start,
            self.samples[start * FRAME_SAMPLES : end * FRAME_SAMPLES],
            tuple((a - start, b - start) for a, b in overlaps if a < b),
        )

    def _split(self, cuts: Sequence[int]) -> list["Window"]:
        edges = [0, *cuts, -(-len(self.samples) // FRAME_SAMPLES)]
        parts = (self.part(start, end) for start, end in itertools.pairwise(edges))
        return [part for part in parts if part.phrases]


class Cutter:
    """Holds little more than one window, however long the recording."""

    def __init__(self, window_seconds: float, chunking: VadOptions) -> None:
        self._longest = _frames(window_seconds)
        self._threshold = chunking.threshold
        self._prefix = _frames(chunking.prefix_padding_ms / 1000)
        self._silence = _frames(chunking.silence_duration_ms / 1000)
        self._first_frame = 0
        self._samples = self._speech = np.empty(0, np.float32)

    def feed(self, samples: Samples, speech: Samples) -> list[Window]:
        """`speech` is the probability of speech in each frame of `samples`."""
        self._samples = np.concatenate([self._samples, samples])
        self._speech = np.concatenate([self._speech, speech])
        # A cut is made only when what follows it is known too.
        return self._cut_while_longer_than(self._longest + max(self._silence, 2 * _TAIL))

    def finish(self) -> list[Window]:
        return self._cut_while_longer_than(0)

    def _cut_while_longer_than(self, frames: int) -> list[Window]:
        windows = []
        while len(self._speech) > frames:
            phrases = find_speech(self._speech, self._threshold)
            if not phrases:
                self._drop(max(0, len(self._speech) - self._prefix - _TAIL))
                break
            if phrases[0][0] > self._prefix:
                self._drop(phrases[0][0] - self._prefix)
                continue
            windows.append(self._take(self._end_of_window(phrases), phrases))
        return windows

    def _take(self, frames: int, phrases: list[Span]) -> Window:
        window = Window(self._first_frame, self._samples, tuple(phrases)).part(0, frames)
        self._drop(frames)
        return window

    def _end_of_window(self, phrases: list[Span]) -> int:
        pauses = [pause for pause in _pauses(phrases) if pause[0] <= self._longest]
        closing = [pause for pause in pauses if pause[1] - pause[0] >= self._silence]
        if closing:
            start, end = closing[0]
        elif phrases[-1][1] <= self._longest:
            return min(phrases[-1][1] + _TAIL, len(self._speech), self._longest)
        elif pauses:
            start, end = _best_pause(pauses, self._longest)
        else:
            return _quietest(self._samples, 2 * self._longest // 3, self._longest - _TAIL)
        return min(start + _TAIL, (start + end) // 2, self._longest)

    def _drop(self, frames: int) -> None:
        self._first_frame += frames
        self._samples = self._samples[frames * FRAME_SAMPLES :]
        self._speech = self._speech[frames:]


class WholeCutter(Cutter):
    """Keeps the silences, and cuts only what will not fit. Windows with no speech are left out."""

    def _cut_while_longer_than(self, frames: int) -> list[Window]:
        windows = []
        while len(self._speech) > frames:
            phrases = find_speech(self._speech, self._threshold)
            windows.append(self._take(self._end_of_window(phrases), phrases))
        return [window for window in windows if window.phrases]

    def _end_of_window(self, phrases: list[Span]) -> int:
        length = len(self._speech)
        if length <= self._longest:
            return length
        earliest = self._longest // 2
        gaps = _pauses([(0, 0), *phrases, (length, length)])
        late = [(max(start, earliest), min(end, self._longest)) for start, end in gaps]
        if pauses := [(start, end) for start, end in late if start < end]:
            start, end = _best_pause(pauses, self._longest)
            return max((start + end) // 2, end - _TAIL)
        return _quietest(self._samples, 2 * self._longest // 3, self._longest - _TAIL)


def _pauses(phrases: Sequence[Span]) -> list[Span]:
    return [(before[1], after[0]) for before, after in itertools.pairwise(phrases)]


def _best_pause(pauses: Sequence[Span], ideal: int) -> Span:
    """A long pause most likely ends a sentence."""
    return max(
        pauses, key=lambda p: min(p[1] - p[0], _FULL_PAUSE) - _DRIFT_COST * abs(p[0] - ideal)
    )


def _quietest(samples: Samples, first: int, last: int) -> int:
    """Where speech has no pause, the likeliest gap between two words."""
    levels = loudness(samples[first * FRAME_SAMPLES : last * FRAME_SAMPLES], FRAME_SAMPLES)
    return first + 2 + int(np.convolve(levels, np.ones(4), "valid").argmin())


@dataclass(frozen=True)
class EmbeddedWindow(Window):
    """Its samples only give its length. It has no phrases, so it is never cut again."""

    embeddings: Embeddings


def embedded_windows(embeddings: Embeddings, longest_s: float) -> Iterator[EmbeddedWindow]:
    """Of equal length, since rows do not show where the pauses are."""
    rate, length = embeddings.tokens_per_second, len(embeddings.rows)
    count = math.ceil(length / math.ceil(longest_s * rate))
    for start, end in itertools.pairwise(length * n // count for n in range(count + 1)):
        name = embeddings.name if count == 1 else f"{embeddings.name}:{start}:{end}"
        part = Embeddings(name, embeddings.rows[start:end], rate)
        silence = np.zeros(round(part.seconds * SAMPLE_RATE), np.float32)
        yield EmbeddedWindow(round(start / rate / FRAME_SECONDS), silence, (), part)
