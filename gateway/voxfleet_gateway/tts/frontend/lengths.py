"""Where to cut a sentence that is too long for one line.

A width stands for the time that text takes to say: a letter is 1, and a CJK syllable is 3.
"""

import functools
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import regex
from wcwidth import wcwidth

from voxfleet_gateway.tts.frontend.draft import AlignedText

LOOKAHEAD = 40
"""How far past a cut the text must be known, to be sure that no date or amount lies across it."""

_SHORTEST_CLAUSE = 12
_LONGEST_FRAGMENT = 20
_CLAUSE_END = regex.compile(
    r"[\p{Terminal_Punctuation}--.][\p{Pe}\p{Pf}\"']*+(?=\s)|(?<=\w{5})\.(?=\s)"
    r"|(?<!\d)[，：]|[、；]|[—–…]++|\S(?=\s+[-(]\D)",
    regex.V1,
)
_WORD_END = regex.compile(r"\S(?<!\b\p{Lu}\p{L}{0,3}\.)(?=[\s\u200b])")
_SHORTEST_PHRASE = 24
# No number, date or amount can lie across these, whatever follows. Nor do they end on a small word.
_SAFE_CLAUSE_END = regex.compile(
    r"(?<=\p{L}[\p{M}\p{Pe}\p{Pf}\"']*)(?:[,;:](?=\s+\p{L})|[，；：、](?=\p{L}))"
)
_SAFE_WORD_END = regex.compile(r"(?<=(?:^|\s)[\p{L}\p{M}]{3,})[\p{L}\p{M}](?=\s+\p{L})")
_GRAPHEME = regex.compile(r"\X")


@dataclass(frozen=True)
class Limit:
    width: int
    eager: bool
    """Whether to cut at the first clause, rather than the last that fits."""


FIRST_LINE = Limit(64, eager=True)
LATER_LINE = Limit(300, eager=False)


def width_of(text: str) -> int:
    return sum(map(_width, text))


def fitting(pieces: Iterable[str], width: int) -> int:
    """How many of the pieces, which may be the characters of a string, fit in a width."""
    totals = itertools.accumulate(map(_width, pieces))
    return len(list(itertools.takewhile(width.__ge__, totals)))


def cut(sentence: AlignedText, limit: Limit, whole: bool) -> Iterator[AlignedText]:
    """Its lines. If it is not `whole`, those that what follows cannot change, and at least one."""
    certain = len(sentence) if whole else fitting(sentence.written, limit.width)
    room = fitting(sentence.spoken, limit.width)
    while sentence:
        end = _line_end(sentence, min(room, certain), certain, limit)
        yield sentence[:end]
        sentence, certain, limit = sentence[end:], certain - end, LATER_LINE
        room = fitting(sentence.spoken, limit.width)
        if not whole and room >= certain:
            return


def early_end(sentence: AlignedText, mid_clause: bool) -> int | None:
    """The last place where a sentence can be cut without knowing how it goes on."""
    places = [(_SAFE_CLAUSE_END, _SHORTEST_CLAUSE), (_SAFE_WORD_END, _SHORTEST_PHRASE)]
    plain = len(sentence.masked.partition("[")[0])  # A link is read whole.
    for pattern, shortest in places[: 1 + mid_clause]:
        ends = _ends(pattern, sentence.masked, plain)
        if ends and width_of(sentence.written[: ends[-1]]) >= shortest:
            return ends[-1]
    return None


def wrapped(text: str, limit: Limit) -> Iterator[str]:
    """Cuts a line that is still too wide, because one written word has so long a reading."""
    width = limit.width
    while (room := fitting(text, width)) < len(text):
        end = _gap(text[:room], room * 3 // 4)
        yield text[:end]
        text, width = text[end:].lstrip(), LATER_LINE.width
    yield text


def _line_end(sentence: AlignedText, room: int, certain: int, limit: Limit) -> int:
    if room == len(sentence):
        return room
    shortest = fitting(sentence.spoken, _SHORTEST_CLAUSE - 1)
    if clauses := [end for end in _ends(_CLAUSE_END, sentence.masked, room) if end > shortest]:
        return clauses[0 if limit.eager else -1]
    # Short of the limit, so that the next line is not left with one stray word.
    end = _gap(sentence.masked, min(room, fitting(sentence.spoken, limit.width * 3 // 4)))
    return _past_fragment(sentence, end, certain)


def _past_fragment(sentence: AlignedText, end: int, certain: int) -> int:
    """A word or two before a long reading, such as a phone number's, take it with them."""
    fragment = fitting(sentence.spoken, _LONGEST_FRAGMENT)
    if end > fragment:
        return end
    later = (each for each in _ends(_WORD_END, sentence.masked, certain) if each > fragment)
    return next(later, certain if certain == len(sentence) else end)


def _gap(text: str, room: int) -> int:
    """The last place within `room` between words, or else graphemes. Failing that, the first."""
    words = [end for end in _ends(_WORD_END, text, room) if end > room // 3]
    return max(words or _ends(_GRAPHEME, text, room) or [next(_GRAPHEME.finditer(text)).end()])


def _ends(pattern: regex.Pattern[str], text: str, room: int) -> list[int]:
    ends = (match.end() for match in pattern.finditer(text))
    return list(itertools.takewhile(room.__ge__, ends))


@functools.lru_cache(maxsize=8192)
def _width(text: str) -> int:
    return sum(3 if wcwidth(character) == 2 else 1 for character in text)
