"""Where to split a sentence that is too long for one text chunk.

Width approximates speaking time: a letter is 1, and a CJK syllable is 3.
"""

import functools
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import regex
from wcwidth import wcwidth

from voxfleet_gateway.tts.frontend.aligned_text import AlignedText

LOOKAHEAD = 40
"""How far past a split the text must be known, to be sure that no date or amount spans it."""

_MIN_CLAUSE_WIDTH = 12
_MAX_FRAGMENT_WIDTH = 20
_CLAUSE_END = regex.compile(
    r"[\p{Terminal_Punctuation}--.][\p{Pe}\p{Pf}\"']*+(?=\s)|(?<=\w{5})\.(?=\s)"
    r"|(?<!\d)[，：]|[、；]|[—–…]++|\S(?=\s+[-(]\D)",
    regex.V1,
)
_WORD_END = regex.compile(r"\S(?<!\b\p{Lu}\p{L}{0,3}\.)(?=[\s\u200b])")
_MIN_PHRASE_WIDTH = 24
# No number, date or amount can lie across these, whatever follows. Nor do they end on a small word.
_SAFE_CLAUSE_END = regex.compile(
    r"(?<=\p{L}[\p{M}\p{Pe}\p{Pf}\"']*)(?:[,;:](?=\s+\p{L})|[，；：、](?=\p{L}))"
)
_SAFE_WORD_END = regex.compile(r"(?<=(?:^|\s)[\p{L}\p{M}]{3,})[\p{L}\p{M}](?=\s+\p{L})")
_GRAPHEME = regex.compile(r"\X")


@dataclass(frozen=True)
class ChunkLimit:
    width: int
    eager: bool
    """Whether to split at the first clause, rather than the last that fits."""


FIRST_CHUNK = ChunkLimit(64, eager=True)
"""The first chunk is short, to lower the time to first audio."""
LATER_CHUNK = ChunkLimit(300, eager=False)


def width_of(text: str) -> int:
    return sum(map(_width, text))


def count_fitting(pieces: Iterable[str], width: int) -> int:
    """How many of the pieces, which may be the characters of a string, fit in a width."""
    totals = itertools.accumulate(map(_width, pieces))
    return len(list(itertools.takewhile(width.__ge__, totals)))


def split_sentence(sentence: AlignedText, limit: ChunkLimit, whole: bool) -> Iterator[AlignedText]:
    """Yield chunks. If the sentence is not `whole`: those that more text cannot change, or one."""
    stable_end = len(sentence) if whole else count_fitting(sentence.written, limit.width)
    max_end = count_fitting(sentence.spoken, limit.width)
    while sentence:
        end = _chunk_end(sentence, min(max_end, stable_end), stable_end, limit)
        yield sentence[:end]
        sentence, stable_end, limit = sentence[end:], stable_end - end, LATER_CHUNK
        max_end = count_fitting(sentence.spoken, limit.width)
        if not whole and max_end >= stable_end:
            return


def early_split(sentence: AlignedText, mid_clause: bool) -> int | None:
    """The last place where a sentence can be split without knowing how it continues."""
    boundaries = [(_SAFE_CLAUSE_END, _MIN_CLAUSE_WIDTH), (_SAFE_WORD_END, _MIN_PHRASE_WIDTH)]
    plain = len(sentence.masked.partition("[")[0])  # A link is read whole.
    for pattern, min_width in boundaries[: 1 + mid_clause]:
        ends = _ends(pattern, sentence.masked, plain)
        if ends and width_of(sentence.written[: ends[-1]]) >= min_width:
            return ends[-1]
    return None


def wrap(text: str, limit: ChunkLimit) -> Iterator[str]:
    """Split a chunk that is still too wide, because one written word has a very long reading."""
    width = limit.width
    while (max_end := count_fitting(text, width)) < len(text):
        end = _word_break(text[:max_end], max_end * 3 // 4)
        yield text[:end]
        text, width = text[end:].lstrip(), LATER_CHUNK.width
    yield text


def _chunk_end(sentence: AlignedText, max_end: int, stable_end: int, limit: ChunkLimit) -> int:
    if max_end == len(sentence):
        return max_end
    min_end = count_fitting(sentence.spoken, _MIN_CLAUSE_WIDTH - 1)
    if clauses := [end for end in _ends(_CLAUSE_END, sentence.masked, max_end) if end > min_end]:
        return clauses[0 if limit.eager else -1]
    # Short of the limit, so that the next chunk is not left with one stray word.
    target = min(max_end, count_fitting(sentence.spoken, limit.width * 3 // 4))
    return _extend_fragment(sentence, _word_break(sentence.masked, target), stable_end)


def _extend_fragment(sentence: AlignedText, end: int, stable_end: int) -> int:
    """Keep a word or two with the long reading that follows them, such as a phone number."""
    fragment = count_fitting(sentence.spoken, _MAX_FRAGMENT_WIDTH)
    if end > fragment:
        return end
    later = (each for each in _ends(_WORD_END, sentence.masked, stable_end) if each > fragment)
    return next(later, stable_end if stable_end == len(sentence) else end)


def _word_break(text: str, max_end: int) -> int:
    """The last word boundary up to `max_end`, or else grapheme boundary, or else the first."""
    words = [end for end in _ends(_WORD_END, text, max_end) if end > max_end // 3]
    return max(words or _ends(_GRAPHEME, text, max_end) or [next(_GRAPHEME.finditer(text)).end()])


def _ends(pattern: regex.Pattern[str], text: str, max_end: int) -> list[int]:
    ends = (match.end() for match in pattern.finditer(text))
    return list(itertools.takewhile(max_end.__ge__, ends))


@functools.lru_cache(maxsize=8192)
def _width(text: str) -> int:
    return sum(3 if wcwidth(character) == 2 else 1 for character in text)
