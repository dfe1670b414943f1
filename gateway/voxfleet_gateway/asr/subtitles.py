"""Subtitles: SubRip (SRT) and WebVTT, from the same cues."""

import bisect
import functools
import html
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from voxfleet_gateway.asr.breaks import IN_PHRASE, break_costs, cheapest_split, width
from voxfleet_gateway.asr.transcript import Passage, Transcript
from voxfleet_gateway.schemas.transcription import CueLimits
from voxfleet_shared.messages import Capability
from voxfleet_shared.text import ends_sentence
from voxfleet_shared.transcription import Word

_MIN_CUE_S = 1.0
"""A shorter cue stays up this long, unless the next one starts sooner."""
_MAX_PAUSE_S, _MAX_PAUSE_IN_PHRASE_S = 1.0, 2.0
# On the scale of `break_costs`, where a break between two ordinary words costs 5.
_CUE_COST, _UNUSED_COST, _BRIEF_COST = 3.0, 4.0, 4.0
_LINE_COST, _UNEVEN_COST, _PROHIBITIVE = 10.0, 12.0, 1e6
_LINE_BREAK_SHARE = 0.8
"""A reader sees both sides of a line break at once, so it matters less than a cue's end."""
_SRT_MARKUP = str.maketrans("<>{}", "‹›()")
"""SubRip has tags and no way to escape them, so a name gets the nearest harmless signs."""
_SRT_SYNTAX = re.compile(r"<(?=[/A-Za-z])|(?<=\S)>|[{}]")


@dataclass(frozen=True)
class Cue:
    start: float
    end: float
    text: str
    speaker: str | None = None


def to_srt(transcript: Transcript, limits: CueLimits) -> str:
    return "".join(
        f"{number}\n{_timestamps(cue, ',')}\n{_without_srt_markup(cue.text)}\n\n"
        for number, cue in enumerate(cues(transcript, limits, _srt_label), 1)
    )


def to_vtt(transcript: Transcript, limits: CueLimits) -> str:
    return "WEBVTT\n\n" + "".join(
        f"{_timestamps(cue, '.')}\n{_voice_tag(cue)}{html.escape(cue.text, quote=False)}\n\n"
        for cue in cues(transcript, limits)
    )


def _without_srt_markup(text: str) -> str:
    """A sign on its own, as in "dose < 5", is no tag and stays."""
    return _SRT_SYNTAX.sub(lambda sign: sign[0].translate(_SRT_MARKUP), text)


def cues(
    transcript: Transcript, limits: CueLimits, label: Callable[[str | None], str] = lambda _: ""
) -> Iterator[Cue]:
    """`label` writes a speaker into the text, where it counts towards the limits."""
    is_translation = transcript.decoding.capability is Capability.TRANSLATION
    found = [
        Cue(words[0].start, words[-1].end, text, passage.speaker)
        for passage in transcript.passages
        for run in _runs(passage.words, "en" if is_translation else passage.language)
        for words, text in _Layout(*run, limits, label(passage.speaker)).cues()
    ]
    found.sort(key=lambda cue: cue.start)  # Speakers may overlap.
    next_starts = [cue.start for cue in found[1:]] + [transcript.seconds]
    for cue, next_start in zip(found, next_starts, strict=False):
        end = max(cue.end, min(cue.start + _MIN_CUE_S, next_start))
        yield replace(cue, end=min(end, cue.start + limits.seconds))


def with_sentences_joined(transcript: Transcript) -> Transcript:
    """A window may end in the middle of a phrase, which is no reason for a cue to."""
    groups: list[list[Passage]] = []
    for passage in transcript.passages:
        if groups and _continues(groups[-1][-1], passage):
            groups[-1].append(passage)
        else:
            groups.append([passage])
    passages = (
        replace(
            group[0],
            text="".join(each.text for each in group),
            end=group[-1].end,
            words=tuple(word for each in group for word in each.words),
        )
        for group in groups
    )
    return replace(transcript, passages=tuple(passages))


def _continues(before: Passage, after: Passage) -> bool:
    if (before.speaker, before.language) != (after.speaker, after.language):
        return False
    is_in_order = before.words and after.words and before.words[-1].end <= after.words[0].start
    return bool(is_in_order) and after.text.lstrip()[:1].islower()


def _srt_label(speaker: str | None) -> str:
    return f"{speaker.translate(_SRT_MARKUP)}:" if speaker else ""


def _voice_tag(cue: Cue) -> str:
    return f"<v {html.escape(cue.speaker, quote=False)}>" if cue.speaker else ""


def _runs(words: Sequence[Word], language: str) -> Iterator[tuple[Sequence[Word], list[float]]]:
    """The stretches that no cue may span, each with the costs of its breaks.

    They end with a sentence or at a pause, which must be longer if it comes inside a phrase.
    """
    costs, first = break_costs(words, language), 0
    for stop, (word, following) in enumerate(itertools.zip_longest(words, words[1:]), 1):
        max_pause_s = _MAX_PAUSE_IN_PHRASE_S if costs[stop] >= IN_PHRASE else _MAX_PAUSE_S
        if (
            not following
            or following.start - word.end >= max_pause_s
            or (ends_sentence(word.text, following.text) and costs[stop] != IN_PHRASE)
        ):
            yield words[first:stop], [0, *costs[first + 1 : stop], 0]
            first = stop


class _Layout:
    """Breaks words into cues and lines. A word is never broken, even if it is wider than a line."""

    def __init__(
        self, words: Sequence[Word], costs: Sequence[float], limits: CueLimits, label: str
    ) -> None:
        self._words, self._costs, self._limits = words, costs, limits
        self._label = label and f"{label} "
        self._label_width = width(self._label)
        # In columns: where each word ends, and where it begins, after its space.
        self._ends = [0, *itertools.accumulate(width(word.text) for word in words)]
        self._starts = [
            end + word.text[:1].isspace() for end, word in zip(self._ends, words, strict=False)
        ]
        self._line_stops = [self._line_stop(first, 0) for first in range(len(words))]
        self._full_lines = [self._fill_lines(first) for first in range(len(words))]

    def cues(self) -> Iterator[tuple[Sequence[Word], str]]:
        furthest = [self._cue_stop(first) for first in range(len(self._words))]
        for first, stop in cheapest_split(furthest, self._cue_cost):
            yield self._words[first:stop], self._label + "\n".join(self._lines(first, stop))

    def _line_stop(self, first: int, indent: int) -> int:
        edge = self._starts[first] + self._limits.columns - indent
        return max(first + 1, bisect.bisect_right(self._ends, edge) - 1)

    def _fill_lines(self, first: int) -> list[int]:
        """Where each line of a cue that begins at `first` stops, if it takes all that fits."""
        stops = [self._line_stop(first, self._label_width)]
        while len(stops) < self._limits.lines and stops[-1] < len(self._words):
            stops.append(self._line_stops[stops[-1]])
        return stops

    def _cue_stop(self, first: int) -> int:
        latest, full = self._words[first].start + self._limits.seconds, self._full_lines[first][-1]
        return bisect.bisect_right(self._words, latest, first + 1, full, key=lambda word: word.end)

    def _cue_cost(self, first: int, stop: int) -> float:
        columns = self._ends[stop] - self._starts[first]
        unused = max(0, 1 - columns / (self._limits.columns * self._limits.lines))
        cost = _CUE_COST + _UNUSED_COST * unused**2 + self._costs[stop]
        if self._words[stop - 1].end - self._words[first].start < _MIN_CUE_S:
            cost += _BRIEF_COST
        return cost + _LINE_BREAK_SHARE * self._line_breaks_cost(first, stop)

    def _line_breaks_cost(self, first: int, stop: int) -> float:
        """An estimate, from the best place for each break in turn. A spare line makes them easy."""
        full, cost = self._full_lines[first], 0.0
        if bisect.bisect_left(full, stop) + 1 < self._limits.lines:
            return cost
        for latest in reversed(full[:-1]):
            earliest = bisect.bisect_left(self._line_stops, stop, first + 1, latest)
            stop = min(range(earliest, latest + 1), key=self._costs.__getitem__)
            cost += max(0, self._costs[stop])
        return cost

    def _lines(self, first: int, stop: int) -> list[str]:
        """Broken between phrases, and otherwise as few and as even as they can be."""

        def cost(line_cost: float, begin: int, end: int) -> float:
            columns = self._ends[first + end] - self._starts[first + begin]
            share = (columns + self._label_width * (not begin)) / self._limits.columns
            return line_cost + _UNEVEN_COST * share**2 + self._costs[first + end]

        stops = [self._full_lines[first][0], *self._line_stops[first + 1 : stop]]
        furthest, words = [min(each, stop) - first for each in stops], self._words[first:stop]
        lines = cheapest_split(furthest, functools.partial(cost, _LINE_COST))
        if len(lines) > self._limits.lines:
            lines = cheapest_split(furthest, functools.partial(cost, _PROHIBITIVE))
        return ["".join(word.text for word in words[a:b]).lstrip() for a, b in lines]


def _timestamps(cue: Cue, decimal_mark: str) -> str:
    def clock(seconds: float) -> str:
        minutes, ms = divmod(round(seconds * 1000), 60_000)
        return f"{minutes // 60:02}:{minutes % 60:02}:{ms // 1000:02}{decimal_mark}{ms % 1000:03}"

    return f"{clock(cue.start)} --> {clock(cue.end)}"
