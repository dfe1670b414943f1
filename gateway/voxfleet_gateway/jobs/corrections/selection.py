"""Finds the words that an edit means: by their time, or by their text."""

import bisect
import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from voxfleet_gateway.asr.transcript import Passage
from voxfleet_shared.text import is_word_boundary
from voxfleet_shared.transcription import Interval

_SAME_TIME_S = 0.002


class WordRange(NamedTuple):
    """Consecutive words of one passage, all by index."""

    passage: int
    first: int
    stop: int


class Replacement(NamedTuple):
    ranges: list[WordRange]
    text: str
    """All the text of those words afterwards, with any leading space."""


def passages_during(passages: Sequence[Passage], period: Interval, by: str | None) -> list[int]:
    start, end = period
    return [
        at
        for at, it in enumerate(passages)
        if it.words[0].start <= end and it.words[-1].end >= start and by in (None, it.speaker)
    ]


def words_during(
    passages: Sequence[Passage], candidates: Sequence[int], period: Interval
) -> list[WordRange]:
    """The words whose middle is in the period, or else one that fills at least half of it."""
    start, end = period
    ranges = []
    for at in candidates:
        words = enumerate(passages[at].words)
        if inside := [n for n, word in words if start <= (word.start + word.end) / 2 <= end]:
            ranges.append(WordRange(at, inside[0], inside[-1] + 1))
    if ranges:
        return _without_crosstalk(passages, ranges, period)
    return [
        WordRange(at, n, n + 1)
        for at in candidates
        for n, word in enumerate(passages[at].words)
        if word.start < end
        and start < word.end
        and min(end, word.end) - max(start, word.start) >= (end - start) / 2
    ][:1]


def span_of(passages: Sequence[Passage], ranges: Sequence[WordRange]) -> Interval:
    starts = (passages[at].words[first].start for at, first, _ in ranges)
    return min(starts), max(passages[at].words[stop - 1].end for at, _, stop in ranges)


def _without_crosstalk(
    passages: Sequence[Passage], ranges: list[WordRange], period: Interval
) -> list[WordRange]:
    """The exact times of one speaker's words or turn mean those, and not what overlaps them."""
    spans = {each: span_of(passages, [each]) for each in ranges}

    def is_period(other: Interval) -> bool:
        return all(abs(a - b) < _SAME_TIME_S for a, b in zip(other, period, strict=True))

    turns = {each: (passages[each.passage].start, passages[each.passage].end) for each in ranges}
    exact = [each for each in ranges if is_period(spans[each]) or is_period(turns[each])]
    if all(a[1] <= b[0] for a, b in itertools.pairwise(sorted(spans.values()))):
        # A turn may outlast its words, and reach over another speaker's first or last.
        speakers = {passages[each.passage].speaker for each in exact}
        exact = [each for each in ranges if passages[each.passage].speaker in speakers]
    return exact or ranges


def find_all(
    text: str, wanted: str, ignore_case: bool, whole_words: bool
) -> Iterator[range | None]:
    """Yield each match, or None for one inside a word, so that the caller can limit the work.

    This uses no regular expression, whose search can be quadratic and holds the GIL.
    """
    searched, wanted = (_lower(text), _lower(wanted)) if ignore_case else (text, wanted)
    if any(map(str.isalnum, wanted)):  # Phones and word processors type a curly apostrophe.
        searched, wanted = searched.replace("’", "'"), wanted.replace("’", "'")
    if wanted not in searched:  # Keyboards differ on whether an accent is a character of its own.
        wanted = unicodedata.normalize("NFC", wanted)
    position = 0
    while (start := searched.find(wanted, position)) >= 0:
        stop = start + len(wanted)
        is_part = whole_words and (_is_inside_word(text, start) or _is_inside_word(text, stop))
        yield None if is_part else range(start, stop)
        position = start + 1 if is_part else stop


def _lower(text: str) -> str:
    """Keeps every position: the dotted I alone would become two characters."""
    return text.replace("İ", "i").lower().replace("ς", "σ")


def _is_inside_word(text: str, at: int) -> bool:
    pair = text[max(at - 1, 0) : at + 1]
    are_letters = all(unicodedata.category(character)[0] in "LMN" for character in pair)
    return len(pair) == 2 and are_letters and not is_word_boundary(pair[0], pair[1])


def replacements(
    passages: Sequence[Passage], text: str, matches: Sequence[range], new: str
) -> Iterator[Replacement]:
    """Widen the matches in `text`, which is the passages' own, to whole words, and join them up."""
    locator = _Locator(passages)
    groups: list[list[tuple[range, range]]] = []
    for match in matches:
        # Without its space a word joins the one before, and a space at the end needs a word.
        start = max(match.start - (text[match.start] == " "), 0)
        takes_next = text[match.stop : match.stop + 1].strip() and not new[-1:].strip()
        last = match.stop if takes_next else match.stop - 1
        words = range(locator.word_at(start)[2].start, locator.word_at(last)[2].stop)
        if not groups or words.start >= groups[-1][-1][1].stop:
            groups.append([])
        groups[-1].append((match, words))
    for group in groups:
        start, stop = group[0][1].start, max(words.stop for _, words in group)
        edges = [start, *(at for match, _ in group for at in (match.start, match.stop)), stop]
        kept = (text[a:b] for a, b in zip(edges[::2], edges[1::2], strict=True))
        yield Replacement(locator.ranges(start, stop), re.sub("  +", " ", new.join(kept)))


class _Locator:
    """Maps positions in a transcript's text to its words."""

    def __init__(self, passages: Sequence[Passage]) -> None:
        self._passages = passages
        self._starts = [0, *itertools.accumulate(len(each.text) for each in passages)]
        self._word_starts: dict[int, list[int]] = {}

    def word_at(self, position: int) -> tuple[int, int, range]:
        """Its passage, its index there, and its characters."""
        at = bisect.bisect_right(self._starts, position) - 1
        if at not in self._word_starts:
            sizes = (len(word.text) for word in self._passages[at].words)
            self._word_starts[at] = list(itertools.accumulate(sizes, initial=self._starts[at]))
        starts = self._word_starts[at]
        index = bisect.bisect_right(starts, position) - 1
        return at, index, range(starts[index], starts[index + 1])

    def ranges(self, start: int, stop: int) -> list[WordRange]:
        (head, first, _), (tail, last, _) = self.word_at(start), self.word_at(stop - 1)
        return [
            WordRange(
                at,
                first if at == head else 0,
                last + 1 if at == tail else len(self._passages[at].words),
            )
            for at in range(head, tail + 1)
        ]
