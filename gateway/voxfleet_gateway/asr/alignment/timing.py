"""Gives each spoken word of a script its share of the recognised words' time."""

import bisect
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from voxfleet_gateway.asr.alignment.matching import Matching
from voxfleet_gateway.asr.alignment.tokens import LETTER, Boundary, Tokens
from voxfleet_gateway.asr.words import skip_pauses
from voxfleet_shared.transcription import Interval, Word

_PAUSE_S = 0.3
"""No word spans a longer one, except a number and words that a dash joins."""
_LONG_PAUSE_S = 1.0
_LETTER_S = 0.06
_MAX_NUMBER_WORDS = 8
_MAX_ABBREVIATION_WORDS = 4
_MIN_WORD_S = 0.01
_MIN_UNWRITTEN_S = 1.0
"""Less may be a cough."""
_FASTEST, _SLOWEST = 0.6, 2.0
"""Times the usual length of a passage."""


class TimedWord(NamedTuple):
    written: int
    heard: int
    """The first recognised word that it takes time from."""
    start: float
    end: float


def consecutive(numbers: Iterable[int]) -> Iterator[range]:
    for _, group in itertools.groupby(enumerate(numbers), lambda it: it[1] - it[0]):
        run = [number for _, number in group]
        yield range(run[0], run[-1] + 1)


def time_words(
    script: Tokens, speech: Tokens, words: Sequence[Word], matching: Matching
) -> list[TimedWord]:
    """In order, and none is empty. A word that is left out counts as unspoken.

    What an abbreviation stands for is added to `matching.scripted`.
    """
    timer = _Timer(script, speech, words, matching)
    timer.expand_abbreviations()
    timer.widen_numbers()
    timer.place_missed_words()
    timer.place_swallowed_words()
    return timer.share_time()


def time_unwritten(
    script: Tokens, timed: Sequence[TimedWord], words: Sequence[Word], phrases: Sequence[Interval]
) -> Iterator[TimedWord]:
    """Estimates for the passages that a model left out: where they belong, it wrote nothing for
    speech of about their length."""
    starts, ends = [it.start for it in words], [it.end for it in words]
    unwritten = [
        (start, end)
        for start, end in phrases
        if bisect.bisect_right(ends, start) == bisect.bisect_left(starts, end)
    ]
    first, last = TimedWord(-1, 0, 0, 0), TimedWord(len(script.items), 0, math.inf, math.inf)
    for before, after in itertools.pairwise([first, *timed, last]):
        if not (run := range(before.written + 1, after.written)):
            continue
        low = bisect.bisect_left(unwritten, before.end, key=lambda it: it[0])
        high = bisect.bisect_right(unwritten, after.start, key=lambda it: it[1])
        speech = unwritten[low:high]
        seconds, usual_s = sum(end - start for start, end in speech), _usual_seconds(script, run)
        if seconds >= _MIN_UNWRITTEN_S and _FASTEST <= seconds / usual_s <= _SLOWEST:
            edges = itertools.accumulate((script.items[at].weight for at in run), initial=0)
            evenly = [Word(text="", start=a, end=b) for a, b in itertools.pairwise(edges)]
            for at, word in zip(run, skip_pauses(evenly, speech), strict=True):
                yield TimedWord(at, before.heard, word.start, word.end)


def _usual_seconds(script: Tokens, words: Iterable[int]) -> float:
    return sum(script.items[at].weight for at in words) / LETTER * _LETTER_S


class _Timer:
    def __init__(
        self, script: Tokens, speech: Tokens, words: Sequence[Word], matching: Matching
    ) -> None:
        self._script, self._speech, self._matching = script, speech, matching
        self._starts, self._ends = [it.start for it in words], [it.end for it in words]
        self._sources = {
            written: self._strongest(written, {heard: count for _, heard, count in links})
            for written, links in itertools.groupby(matching.links, lambda link: link[0])
        }
        """For a script's word: its recognised words, in order, with the letters that it claims."""

    def _pause_before(self, heard: int) -> float:
        return self._starts[heard] - (self._ends[heard - 1] if heard else 0)

    def _strongest(self, written: int, counts: dict[int, int]) -> dict[int, int]:
        """Drops the letters that strayed into a neighbour, or across a pause or a skip."""
        token, best = self._script.items[written], max(counts, key=counts.__getitem__)
        longest_s = _LONG_PAUSE_S if token.has_digits or token.has_break else _PAUSE_S
        kept = {best: counts[best]}
        for step in (-1, 1):
            at = best + step
            while min(counts) <= at <= max(counts) and at in self._matching.scripted:
                if self._pause_before(max(at, at - step)) > longest_s:
                    break
                shorter = min(len(token.letters), len(self._speech.items[at].letters))
                if 2 * counts.get(at, 0) >= shorter:
                    kept[at] = counts[at]
                at += step
        return dict(sorted(kept.items()))

    def expand_abbreviations(self) -> None:
        """One takes the few words around it that nothing else has: "°F", "degrees Fahrenheit"."""
        items, order = self._script.items, sorted(self._matching.spoken)
        places = [at for at in order if at in self._sources]
        stops = [*(min(self._sources[at]) for at in places), len(self._starts)]
        start = 0
        for written in order:
            sources = self._sources.get(written, {})
            heard = "".join(self._speech.items[at].letters for at in sources)
            if items[written].is_abbreviation and heard != items[written].letters:
                gap = range(start, stops[bisect.bisect_right(places, written)])
                if taken := self._expansion(gap, sources):
                    self._sources[written] = sources = {at: sources.get(at, 1) for at in taken}
                    self._matching.scripted.update(taken)
            start = max(sources, default=start - 1) + 1

    def _expansion(self, gap: range, sources: dict[int, int]) -> list[int]:
        """The phrase of `gap` that has `sources`, unless it is long enough to be an aside."""
        if not 0 < len(gap) - len(sources) <= _MAX_NUMBER_WORDS:
            return []
        cuts = [at for at in gap[1:] if self._speech.boundaries[at] < Boundary.WORD]
        phrases = itertools.starmap(range, itertools.pairwise([gap.start, *cuts, gap.stop]))
        found = [it for it in phrases if all(at in it for at in sources)]
        is_short = found and len(found[0]) - len(sources) <= _MAX_ABBREVIATION_WORDS
        return list(found[0]) if is_short else []

    def widen_numbers(self) -> None:
        """Digits also take the words beside them that nothing else has, as "$5" takes "dollars"."""
        free = self._matching.scripted.difference(*self._sources.values())
        for sources in self._sources.values():
            free.difference_update(range(min(sources), max(sources)))
        for step in (1, -1):
            in_order = sorted(self._sources.items())[::step]
            outermost = {heard: written for written, sources in in_order for heard in sources}
            for written, sources in self._sources.items():
                at = (max(sources) if step > 0 else min(sources)) + step
                if outermost[at - step] != written:  # It would overlap the word that is.
                    continue
                for _ in range(_MAX_NUMBER_WORDS * self._script.items[written].has_digits):
                    if at not in free or self._pause_before(max(at, at - step)) > _PAUSE_S:
                        break
                    free.remove(at)
                    sources[at] = 1
                    at += step

    def place_missed_words(self) -> None:
        """Words without a recognised one share a neighbour's, and some of the pause beside it."""
        missed = consecutive(sorted(self._matching.spoken.difference(self._sources)))
        for run in consecutive(at for each in missed for at in self._partial_sentences(each)):
            before, after = self._sources.get(run.start - 1), self._sources.get(run.stop)
            if before and after:
                split = self._split(run, max(before), min(after))
            else:
                split = run.stop if before else run.start
            if before:
                self._attach(range(run.start, split), max(before), 1)
            if after:
                self._attach(range(split, run.stop), min(after), -1)

    def place_swallowed_words(self) -> None:
        """A model may write one garbled word for several. It then lasts as long as they all do."""
        items, boundaries = self._script.items, self._script.boundaries
        for run in [*consecutive(at for at in range(len(items)) if at not in self._sources)]:
            sides = (run.start - 1, run.start, max), (run.stop, run.stop, min)
            for written, edge, nearest in sides:
                if written not in self._sources or boundaries[edge] <= Boundary.SENTENCE:
                    continue
                host = nearest(self._sources[written])
                heard, seconds = self._speech.items[host], self._ends[host] - self._starts[host]
                is_garbled = heard.letters != items[written].letters and not heard.has_digits
                if is_garbled and seconds >= _usual_seconds(self._script, [written, *run]):
                    self._sources |= {at: {host: len(items[at].letters)} for at in run}
                    break

    def _partial_sentences(self, run: range) -> Iterable[int]:
        """A whole sentence of which nothing was heard is unspoken, even if it is only "1."."""
        edges = range(run.start, run.stop + 1)
        ends = [at for at in edges if self._script.boundaries[at] <= Boundary.SENTENCE]
        return (at for at in run if not (ends and ends[0] <= at < ends[-1]))

    def _split(self, run: range, before: int, after: int) -> int:
        """The first of the words that go with the later neighbour."""
        in_digits = [self._speech.items[at].has_digits for at in (before, after)]
        tie = 1 if in_digits[0] and not in_digits[1] else -1
        places = range(run.start, run.stop + 1)
        return min(places, key=lambda at: (self._script.boundaries[at], -tie * at))

    def _attach(self, run: range, host: int, side: int) -> None:
        for written in run:
            self._sources[written] = {host: len(self._script.items[written].letters)}
        if self._speech.items[host].has_digits:  # Its time covers them already.
            return
        wanted_s = _usual_seconds(self._script, run)
        if side < 0:
            self._starts[host] -= max(0, min(wanted_s, self._pause_before(host)))
        elif host + 1 < len(self._starts):
            self._ends[host] += max(0, min(wanted_s, self._pause_before(host + 1)))

    def share_time(self) -> list[TimedWord]:
        claims: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for written, sources in sorted(self._sources.items()):
            for heard, count in sources.items():
                claims[heard].append((written, count))
        timed: dict[int, TimedWord] = {}
        for heard, shares in sorted(claims.items()):
            start, seconds = self._starts[heard], self._ends[heard] - self._starts[heard]
            if self._speech.items[heard].has_digits:  # Its spelling is only a guess.
                shares = [(at, self._script.items[at].weight) for at, _ in shares]
            total = sum(count for _, count in shares)
            spare_s = max(0, seconds - _MIN_WORD_S * len(shares))
            for written, count in shares:
                end = start + (seconds - spare_s) / len(shares) + spare_s * count / total
                first = timed.get(written) or TimedWord(written, heard, round(start, 3), 0)
                timed[written], start = first._replace(end=round(end, 3)), end
        return [word for _, word in sorted(timed.items()) if word.start < word.end]
