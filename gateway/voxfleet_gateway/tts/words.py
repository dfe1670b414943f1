"""Word timings, which point into the text as written."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from voxfleet_gateway.audio.encoding import OUTPUT_RATE
from voxfleet_gateway.audio.samples import Samples
from voxfleet_gateway.tts.frontend.chunks import TextChunk
from voxfleet_gateway.tts.frontend.splitting import width_of
from voxfleet_shared.speech import TimedSpan

_SILENCE = 0.02
"""Relative to the peak."""


@dataclass(frozen=True)
class TimedWord:
    word: str
    offset: int
    """Where it starts in the text as written."""
    start: float
    end: float
    """In seconds from the start of the speech."""


@dataclass(frozen=True)
class ChunkWords:
    """The next words of the speech, in order."""

    words: tuple[TimedWord, ...]

    def placed(self, start_s: float, earliest_s: float) -> "ChunkWords":
        """For audio that starts at `start_s`. No word overlaps the one before it."""
        words = []
        for word in self.words:
            start = max(start_s + word.start, earliest_s)
            earliest_s = max(start_s + word.end, start)
            words.append(replace(word, start=start, end=earliest_s))
        return ChunkWords(tuple(words))


def time_words(chunk: TextChunk, spans: Sequence[TimedSpan], stretch: float = 1) -> ChunkWords:
    """Give each written word the time of its reading, from the start of the chunk's audio.

    Words that share a span divide it by their widths. `stretch` is the speed-up still to come.
    """
    times: dict[int, tuple[float, float]] = {}
    for span in spans:
        widths = {
            at: width_of(chunk.text[max(word.start, span.start) : min(word.end, span.end)])
            for at, word in enumerate(chunk.words)
            if word.start < span.end and span.start < word.end
        }
        start_s, total = span.start_s, sum(widths.values()) or 1
        for at, width in widths.items():
            end_s = start_s + (span.end_s - span.start_s) * width / total
            times[at] = times.get(at, (start_s,))[0], end_s
            start_s = end_s
    words, end_s = [], 0.0
    for at, word in enumerate(chunk.words):
        start_s, end_s = times.get(at, (end_s, end_s))
        words.append(TimedWord(word.text, word.offset, start_s / stretch, end_s / stretch))
    return ChunkWords(tuple(words))


def estimate_words(chunk: TextChunk, blocks: Iterable[Samples]) -> ChunkWords:
    """For a model that does not time words: spread them over the audible part of the chunk."""
    levels = np.abs(np.concatenate(list(blocks)))
    audible = np.flatnonzero(levels > _SILENCE * levels.max(initial=0))
    first, last = (audible[0], audible[-1] + 1) if len(audible) else (0, len(levels))
    times = {"start_s": first / OUTPUT_RATE, "end_s": last / OUTPUT_RATE}
    return time_words(chunk, [TimedSpan(start=0, end=len(chunk.text), **times)])
