"""SubRip and WebVTT, from the same cues."""

import html
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from wcwidth import wcswidth

from voxfleet_gateway.transcript.passages import Transcript
from voxfleet_gateway.transcript.segments import best_break, segments
from voxfleet_shared.transcription import Word

_SHORTEST_CUE_S = 1.0
"""A briefer cue stays up this long, if the next one leaves room."""


@dataclass(frozen=True)
class CueLimits:
    columns: int = 42
    lines: int = 2
    seconds: float = 7.0


@dataclass(frozen=True)
class Cue:
    start: float
    end: float
    text: str


def to_srt(transcript: Transcript, limits: CueLimits) -> str:
    return "".join(
        f"{number}\n{_period(cue, ',')}\n{cue.text}\n\n"
        for number, cue in enumerate(cues(transcript, limits), 1)
    )


def to_vtt(transcript: Transcript, limits: CueLimits) -> str:
    return "WEBVTT\n\n" + "".join(
        f"{_period(cue, '.')}\n{html.escape(cue.text, quote=False)}\n\n"
        for cue in cues(transcript, limits)
    )


def cues(transcript: Transcript, limits: CueLimits) -> Iterator[Cue]:
    groups = [
        group
        for passage in transcript.passages
        for segment in segments(passage.words)
        for group in _fitting(segment, limits)
    ]
    next_starts = [group[0].start for group in groups[1:]] + [transcript.seconds]
    for words, next_start in zip(groups, next_starts, strict=False):
        start = words[0].start
        end = max(words[-1].end, min(start + _SHORTEST_CUE_S, next_start))
        yield Cue(start, min(end, start + limits.seconds), "\n".join(_balanced(words, limits)))


def _fitting(words: Sequence[Word], limits: CueLimits) -> list[Sequence[Word]]:
    brief = words[-1].end - words[0].start <= limits.seconds
    if len(words) == 1 or (brief and len(_wrapped(words, limits.columns)) <= limits.lines):
        return [words]
    stop = best_break(words)
    return _fitting(words[:stop], limits) + _fitting(words[stop:], limits)


def _balanced(words: Sequence[Word], limits: CueLimits) -> list[str]:
    """The fewest lines, made as even as they can be."""
    lines = _wrapped(words, limits.columns)
    narrowest = math.ceil(sum(map(_width, lines)) / len(lines))
    candidates = (_wrapped(words, columns) for columns in range(narrowest, limits.columns))
    return next((each for each in candidates if len(each) == len(lines)), lines)


def _wrapped(words: Sequence[Word], columns: int) -> list[str]:
    """A word is never broken, so one that is wider than a line has a line to itself."""
    lines: list[str] = []
    for word in words:
        if lines and _width(lines[-1] + word.text) <= columns:
            lines[-1] += word.text
        else:
            lines.append(word.text.lstrip())
    return lines


def _width(text: str) -> int:
    width = wcswidth(text)
    return len(text) if width < 0 else width


def _period(cue: Cue, decimal_mark: str) -> str:
    def clock(seconds: float) -> str:
        minutes, ms = divmod(round(seconds * 1000), 60_000)
        return f"{minutes // 60:02}:{minutes % 60:02}:{ms // 1000:02}{decimal_mark}{ms % 1000:03}"

    return f"{clock(cue.start)} --> {clock(cue.end)}"
