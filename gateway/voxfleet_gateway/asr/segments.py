"""Splits a passage's words into segments: at the ends of sentences, and at long pauses."""

import itertools
from collections.abc import Iterator, Sequence

from voxfleet_shared.text import ends_clause, ends_sentence
from voxfleet_shared.transcription import Word

_LONG_PAUSE_S = 1.0
_LONGEST_S = 15.0
_CLAUSE_WORTH_S = 0.4
_BALANCE_WORTH_S = 1.0


def segments(words: Sequence[Word]) -> Iterator[Sequence[Word]]:
    first = 0
    for stop in range(1, len(words) + 1):
        if stop == len(words) or _ends_sentence(words[stop - 1], words[stop]):
            yield from _of_readable_length(words[first:stop])
            first = stop


def best_break(words: Sequence[Word]) -> int:
    """Where to split two or more words: near the middle, at a pause or a comma if there is one."""
    ends = list(itertools.accumulate(len(word.text) for word in words))

    def worth(stop: int) -> float:
        before, after = words[stop - 1], words[stop]
        off_centre = abs(2 * ends[stop - 1] / ends[-1] - 1)
        clause = _CLAUSE_WORTH_S if ends_clause(before.text) else 0
        return after.start - before.end + clause - _BALANCE_WORTH_S * off_centre

    return max(range(1, len(words)), key=worth)


def _ends_sentence(word: Word, following: Word) -> bool:
    if following.start - word.end >= _LONG_PAUSE_S:
        return True
    return ends_sentence(word.text, following.text)


def _of_readable_length(words: Sequence[Word]) -> list[Sequence[Word]]:
    if len(words) == 1 or words[-1].end - words[0].start <= _LONGEST_S:
        return [words]
    stop = best_break(words)
    return _of_readable_length(words[:stop]) + _of_readable_length(words[stop:])
