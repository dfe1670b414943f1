"""Gives corrected text its word times.

The new words are aligned with the old. Those that stay keep their times, and each run of changed
words takes the time of the words that it replaces.
"""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from voxfleet_gateway.asr.words import estimate_words, fit_to_speech
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.text import ends_sentence, split_words
from voxfleet_shared.transcription import Interval, Word

USUAL_WORD_S = 0.3
_QUICK_WORD_S = 0.1
"""Words with less time than this each take more from a pause beside them, or from a neighbour."""
_SHORTEST_WORD_S = 0.002
"""Times are in milliseconds, so a shorter word could be rounded to nothing."""
_PAUSE_S = 1.0


class PlacedWord(NamedTuple):
    passage: int
    word: Word


class _Match(NamedTuple):
    """An old word's index, and the range of new words that stands for it."""

    old: int
    first: int
    stop: int


def retime(old: Sequence[PlacedWord], text: str, room: Interval) -> list[PlacedWord]:
    """Return the words of `text`, in place of `old`. They may spread to the pauses in `room`."""
    new = split_words(text)
    ends = _Match(-1, 0, 0), _Match(len(old), len(new), len(new))

    def room_between(before: _Match, after: _Match) -> Interval:
        low = room[0] if before is ends[0] else old[before.old].word.end
        return low, room[1] if after is ends[1] else old[after.old].word.start

    def host(before: _Match, after: _Match) -> _Match:
        """The neighbour that inserted words belong with."""
        if before is ends[0] or after is ends[1]:
            return after if before is ends[0] else before
        return after if ends_sentence(new[before.stop - 1], new[before.stop]) else before

    matches, shared = [ends[0], *_align([it.word for it in old], new), ends[1]], set()
    for before, after in itertools.pairwise(matches):
        (low, high), count = room_between(before, after), after.first - before.stop
        if count and after.old == before.old + 1 and high - low < count * _QUICK_WORD_S:
            shared.add(host(before, after))

    placed: list[PlacedWord] = []
    for before, after in itertools.pairwise(it for it in matches if it not in shared):
        replaced, words = old[before.old + 1 : after.old], new[before.stop : after.first]
        low, high = room_between(before, after)
        if words and replaced:
            placed += _substitute(_widen(replaced, len(words), low, high), words)
        elif words:
            seconds, beside = min(high - low, len(words) * USUAL_WORD_S), host(before, after)
            start = low if beside is before else high - seconds
            placed += _spread(old[beside.old].passage, words, start, start + seconds)
        if after is not ends[1]:
            placed.append(_respell(old[after.old], "".join(new[after.first : after.stop])))
    return placed


def put_in_order(words: Sequence[Word]) -> tuple[Word, ...]:
    """Round a passage's times, and move crowded words apart so that none is empty."""
    start, end = min(word.start for word in words), max(word.end for word in words)
    if end - start < len(words) * _SHORTEST_WORD_S:
        raise InvalidRequestError(f"The text is too long for the time at {start:.1f} s.")
    shifted = [Word(text="", start=word.start - start, end=word.end - start) for word in words]
    fitted = fit_to_speech(shifted, (), end - start)
    times = ((round(start + a, 3), round(start + b, 3)) for a, b in fitted)
    return tuple(
        word if (a, b) == (word.start, word.end) else word.model_copy(update={"start": a, "end": b})
        for word, (a, b) in zip(words, times, strict=True)
    )


def _align(old: Sequence[Word], new: Sequence[str]) -> Iterator[_Match]:
    """Compare in the units of `split_words`, since a model's Chinese word may have several."""
    from rapidfuzz.distance import Levenshtein  # An idle gateway does not need it.

    pieces = [[_comparable(piece) for piece in split_words(word.text)] for word in old]
    blocks = Levenshtein.opcodes(list(itertools.chain(*pieces)), list(map(_comparable, new)))
    edges = [0, *itertools.accumulate(map(len, pieces))]
    for block in (each for each in blocks if each.tag == "equal"):
        shift = block.dest_start - block.src_start
        first = bisect.bisect_left(edges, block.src_start)
        for at in range(first, bisect.bisect_right(edges, block.src_end) - 1):
            yield _Match(at, edges[at] + shift, edges[at + 1] + shift)


def _comparable(word: str) -> str:
    """A word keeps its time if only its case or its punctuation changes."""
    return "".join(filter(str.isalnum, word.casefold())) or word.strip()


def _respell(placed: PlacedWord, text: str) -> PlacedWord:
    """The model's tokens and probability are only true of the text that it wrote."""
    word = placed.word
    if text.strip() != word.text.strip():
        word = Word(text=text, start=word.start, end=word.end)
    return placed._replace(word=word.model_copy(update={"text": text}))


def _widen(old: Sequence[PlacedWord], count: int, low: float, high: float) -> Sequence[PlacedWord]:
    """Stretch the outer words towards `low` and `high`, if `count` words would be crowded."""
    spoken = sum(it.word.end - it.word.start for it in old)
    if count <= len(old) or spoken >= count * _QUICK_WORD_S:
        return old
    lacking, wider = count * USUAL_WORD_S - spoken, list(old)
    later = max(min(lacking, high - old[-1].word.end), 0)
    earlier = max(min(lacking - later, old[0].word.start - low), 0)
    for at, edge, shift in ((-1, "end", later), (0, "start", -earlier)):
        passage, word = wider[at]
        wider[at] = PlacedWord(passage, word.model_copy(update={edge: getattr(word, edge) + shift}))
    return wider


def _substitute(old: Sequence[PlacedWord], new: Sequence[str]) -> Iterator[PlacedWord]:
    """Each new word lies within old ones, so none falls in a pause or spans two speakers."""
    if len(new) <= len(old):
        for index, text in enumerate(new):
            first, *others = old[index * len(old) // len(new) : (index + 1) * len(old) // len(new)]
            end = first.word.end
            for passage, word in others:
                if passage == first.passage and word.start - end < _PAUSE_S:
                    end = word.end
            yield from _spread(first.passage, [text], first.word.start, end)
        return
    ends = list(itertools.accumulate(it.word.end - it.word.start for it in old))
    owners = (bisect.bisect_left(ends, ends[-1] * (at + 0.5) / len(new)) for at in range(len(new)))
    for owner, group in itertools.groupby(zip(owners, new, strict=True), lambda pair: pair[0]):
        passage, word = old[owner]
        yield from _spread(passage, [text for _, text in group], word.start, word.end)


def _spread(passage: int, texts: Sequence[str], start: float, end: float) -> list[PlacedWord]:
    return [PlacedWord(passage, word) for word in spread_words("".join(texts), start, end)]


def spread_words(text: str, start: float, end: float) -> list[Word]:
    """Like `estimate_words`, but the first word keeps any leading space."""
    first, *others = estimate_words(text, start, end)
    return [first.model_copy(update={"text": " " * text.startswith(" ") + first.text}), *others]
