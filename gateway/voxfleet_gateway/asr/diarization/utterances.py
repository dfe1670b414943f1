"""Utterances: runs of words that are likely to be one person's, and where they are sampled."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from voxfleet_gateway.asr.diarization.background import Level
from voxfleet_gateway.asr.diarization.voices import Values, Voice, likeness
from voxfleet_gateway.asr.segments import segments
from voxfleet_gateway.asr.timing import Interval
from voxfleet_gateway.asr.transcript import Passage
from voxfleet_shared.transcription import Word

Rows = NDArray[np.float16]

_PAUSE_S = 0.3
_HOP_S = 0.5
_FEWEST_ROWS = 2


@dataclass(frozen=True, eq=False)
class Utterance:
    words: Sequence[Word]
    spans: Values
    """[rows, 2]: when each of the rows starts and ends."""
    rows: Rows

    @property
    def voice(self) -> Voice:
        return Voice.of(self.rows, self.spans)

    def voices(self, least_likeness: float) -> list[Voice]:
        """Two, if someone takes over without a pause. A blend would draw two people together."""
        starts, ends = self.spans.T
        cuts = [(at + 1, int(np.searchsorted(starts, end))) for at, end in enumerate(ends)]
        halves = [
            [Voice.of(self.rows[part], self.spans[part]) for part in (np.s_[:end], np.s_[start:])]
            for end, start in cuts
            if end >= _FEWEST_ROWS and len(self.rows) - start >= _FEWEST_ROWS
        ]
        best = min(halves, key=lambda pair: likeness(pair)[0, 1], default=None)
        return best if best and likeness(best)[0, 1] < least_likeness else [self.voice]


@dataclass(frozen=True)
class Sampled:
    """A passage, with what tells who spoke it. It holds no audio."""

    passage: Passage
    utterances: Sequence[Utterance]
    phrases: Sequence[Interval]
    """Where there is speech, on the recording's clock."""
    level: Level
    window: int
    """A model's own labels hold only within it."""


def runs(words: Sequence[Word]) -> Iterator[Sequence[Word]]:
    """People take turns at the ends of sentences, and at pauses."""
    for sentence in segments(words):
        neighbours = enumerate(itertools.pairwise(sentence), 1)
        cuts = [at for at, (before, after) in neighbours if after.start - before.end >= _PAUSE_S]
        yield from (sentence[a:b] for a, b in itertools.pairwise([0, *cuts, len(sentence)]))


def spans_over(start: float, end: float, span_seconds: float) -> Values:
    """Overlapping spans that cover the time and stay within it."""
    length = min(span_seconds, end - start)
    hops = max(round((end - start - length) / _HOP_S), end - start > length)
    starts = np.linspace(start, end - length, 1 + hops)
    return np.stack([starts, starts + length], axis=1)
