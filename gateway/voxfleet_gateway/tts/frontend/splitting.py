"""Where to split streaming text: between sentences, and within one that is too long for a chunk.

Width approximates speaking time: a letter is 1, and a CJK syllable is 3.
"""

import functools
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import regex
from wcwidth import wcwidth

from voxfleet_gateway.tts.frontend.aligned_text import SPAN_REST, SPAN_START, AlignedText
from voxfleet_gateway.tts.frontend.languages import STOP_WORDS
from voxfleet_gateway.tts.frontend.normalisation.multilingual import german
from voxfleet_shared.text import AMBIGUOUS_TITLES, LEADING_ABBREVIATIONS, TITLES, ordinal_nouns

_AMBIGUOUS_ABBREVIATIONS = "av им"
"""These are ordinary words too, so a transcript's sentence may end with one."""
_TRAILING_ABBREVIATIONS = "Jr Inc Ltd Co Corp Bros Ave Blvd Rd Hwy Ln Pkwy Ct Dept Ph.D al etc"
_ABBREVIATIONS_BEFORE_NUMBERS = """
    No Nos Fig fig Eq Vol vol Ch Sec Art pp ext Tel Rs Apt Ste Fl Rm Bldg Rte Hwy Pt Chap Abs
    ch chap eq para Str tél pág Mo Di Mi Do Sa So
"""
_MONTH_ABBREVIATIONS = """
    jan feb mar apr jun jul aug sep sept oct nov dec mär okt dez janv févr avr juil déc ene abr ago
    dic янв фев февр мар апр июн июл авг сен сент окт ноя нояб дек
"""
_ABBREVIATIONS_BEFORE_NUMERALS = "Vol vol Vols Ch ch Chap Pt Art Sec Fig"
_WEEKDAY_ABBREVIATIONS = "Mon Tue Tues Wed Thu Thur Thurs Fri Sat Sun"
_OPENING_WORDS = "The This That These There Then It He She We They You But And However What How"

_BLANK = r"[^\S\n]*+"
_BULLET = r"(?:[-*+•]|\d{1,3}[.)])[ \t]"
_CLOSERS = r"""\p{Pe}\p{Pf}"'*_~`\p{Cf}"""

_SENTENCE_END = regex.compile(
    rf"""
    # Scripts with marks of their own need no space after them.
    [\p{{Sentence_Terminal}}--[.!?]] (?<!\d．) [\p{{Sentence_Terminal}}{_CLOSERS}]*+ (?=.)
    | (?<=\p{{Han}}) [!?]++ [{_CLOSERS}]*+ (?=\p{{Han}})
    | (?<=\p{{Han}}) \. (?=\p{{Han}})

    | [!?] (?=\s++ [^»!?])
    | [.!?…] (?![\w.!?])
      (?<! \b\L<leading>\. )
      (?<! (?:^|[\n:]) [\s*\#]* \d{{1,3}}\. )  # The number of a list item.
      # A German ordinal, which the word before it or after it gives away.
      (?<! \b(?<!I[ ])(?i:\L<determiners>) [ ] (?:\d\d?\.[ ](?:und|bis|oder)[ ])? \d{{1,3}}\. )
      (?! (?<=(?<![\d.,])\d{{1,3}}\.) [ ] (?:\L<nouns>\W | \L<noun_starts>\Z | [-–]) )
      # Or the parts of a date, as in "1.5. - 3.5." and "3. 5. 2027".
      (?! (?<=\b\d\d?\.[ ]?\d\d?\.) [ ] [-–\d] )
      (?! (?<=\b\d\d?\.) [ ] \d\d? (?:\Z | \.[ ]? (?:\d{{0,3}}\Z|\d{{4}})) )
      (?! (?<=\b(?:\L<before_numbers>|(?i:\L<months>)|\w+str)\.) \s*+ ['’]? (?:[\d\#]|\Z) )
      (?! (?<=\b\L<before_numerals>\.) [ ] [IVXL]++ (?!\w) )
      (?! (?<=\b\L<weekdays>\.) [ ] (?:\d | \p{{L}}{{1,2}}\Z | (?i:\L<months>)) )
      # An initial or an abbreviation ends a sentence only if a new one plainly begins.
      (?: (?<! (?:(?<![\w'’°])[\p{{Cased}}]|\b\L<trailing>) \. ) | (?=\s++ \L<opening> \W) )
      (?: [{_CLOSERS}\p{{Pi}}\p{{So}}\ufe0f] | \s» )*+
      (?= {_BLANK} \n | \s++ [^\p{{Ll}}.] )

    # Blank lines, list items, headings and table rows. Most line breaks are only wrapping.
    | \S (?=\s) (?:
        (?= {_BLANK} \n {_BLANK} (?: \n | {_BULLET} | \#{{1,6}}[ ] | \| | ``` ) | \u2029 )
      | (?= {_BLANK} \n ) (?<= (?:^|\n) \#{{1,6}}[ ] [^\n]* )
      | (?= {_BLANK} \n [^\s\p{{Ll}}] ) (?<= (?:^|\n) [ ]* {_BULLET} [^\n]* )
      | (?<=\d) (?= {_BLANK} \n {_BLANK} \d )  # Or two numbers would run into one.
      # A line too short to have been wrapped is a heading, unless it plainly goes on.
      | (?= {_BLANK} \n {_BLANK} ["“]? [\p{{Lu}}\d] ) (?<= [\w:)] ) (?<! \b\L<common> )
        (?<= (?:^|\n[ ]*) [\p{{Lu}}\d] [^\n]{{0,29}} )
      | (?= {_BLANK} \n ) (?<= (?:^|\n) 第 \w{{1,6}} [章节節回] (?:[ ：][^\n]{{0,20}})? )
    )
    """,
    regex.VERBOSE | regex.DOTALL | regex.V1,
    leading=[*TITLES, *LEADING_ABBREVIATIONS.split(), *_AMBIGUOUS_ABBREVIATIONS.split()],
    trailing=[*AMBIGUOUS_TITLES, *_TRAILING_ABBREVIATIONS.split()],
    before_numbers=_ABBREVIATIONS_BEFORE_NUMBERS.split(),
    before_numerals=_ABBREVIATIONS_BEFORE_NUMERALS.split(),
    months=_MONTH_ABBREVIATIONS.split(),
    weekdays=_WEEKDAY_ABBREVIATIONS.split(),
    determiners=german.DETERMINERS.split(),
    nouns=ordinal_nouns(),
    noun_starts={it[:end] for it in ordinal_nouns() for end in range(1, len(it) + 1)},
    common=STOP_WORDS["en"],
    opening=_OPENING_WORDS.split(),
)

LOOKAHEAD = 40
"""How far past a split the text must be known, to be sure that no date or amount spans it."""
_REST_OF_URL = regex.compile(r"(?<=(?:://|www\.|\.[a-z]{2,4}/)[!-~]*)[!-~]{1,2048}")

_MIN_CLAUSE_WIDTH = 12
_MAX_FRAGMENT_WIDTH = 20
_CLAUSE_END = regex.compile(
    # A comma before a reading may be part of its context, as in "Dayton, OH" or "1066, 1776".
    rf"(?!,(?<=(?:\p{{Lu}}\p{{L}}+|[{SPAN_START}{SPAN_REST}]),) {SPAN_START})"
    r"[\p{Terminal_Punctuation}--.][\p{Pe}\p{Pf}\"']*+(?=\s)|(?<=\w{5})\.(?=\s)"
    r"|(?<!\d)[，：]|[、；]|[—–…]++|\S(?=\s+[-(]\D)",
    regex.V1,
)
_WORD_END = regex.compile(r"\S(?<!\b\p{Lu}\p{L}{0,3}\.)(?=[\s\u200b])")
# What is left of a long sentence is normalised anew, so a number needs the words before it.
_PLAIN_WORD_ENDS = [
    regex.compile(rf"{_WORD_END.pattern}(?!(?:\s++\S++){{0,{words}}}\s++\S*?[{SPAN_START}\d])")
    for words in (1, 0)
]
_MIN_PHRASE_WIDTH = 24
# No number, date or amount can lie across these, whatever follows. Nor do they end on a small word.
_SAFE_CLAUSE_END = regex.compile(
    r"(?<=\p{L}[\p{M}\p{Pe}\p{Pf}\"']*)(?:[,;:](?=\s+(?:\p{Lu}\P{Lu}|(?!\p{Lu})\p{L}))|[，；：、](?=\p{L}))"
)
_SAFE_WORD_END = regex.compile(
    r"(?<=(?:^|\s)[\p{L}\p{M}]{3,})[\p{L}\p{M}]"
    # A capital may start a Roman numeral, or go on with a name or an address.
    r"(?=\s+(?!\p{Lu})\p{L}|(?<=\s\p{Ll}+)\s+\p{Lu}\p{Ll})"
)
_OPEN_MATHS = regex.compile(r"\$[^\d\s]|\$\d+[a-z^+=\\]|\\[(\[]|\Z")
_GRAPHEME = regex.compile(r"\X")


@dataclass(frozen=True)
class ChunkLimit:
    width: int
    eager: bool
    """Whether to split at the first clause, rather than the last that fits."""
    lasts: int = 0
    """The width of speech after which `LATER_CHUNK` takes over."""


FIRST_CHUNK = ChunkLimit(64, eager=True)
"""The first chunk is short, to lower the time to first audio."""
OPENING_CHUNKS = ChunkLimit(120, eager=False, lasts=60)
"""For a model that streams within a chunk. They play for as long as a full one takes to make."""
LATER_CHUNK = ChunkLimit(300, eager=False)


def window_end(text: str, limit: ChunkLimit) -> int:
    """How much of the text decides its next chunk. A URL is read whole, so it widens the window."""
    end = count_fitting(text, limit.width + LOOKAHEAD)
    url = _REST_OF_URL.match(text, end)
    return min(len(text), url.end() + LOOKAHEAD) if url else end


def sentence_end(text: str) -> int | None:
    """The end of the first sentence, if no text that follows could move it.

    Every rule waits for the character that decides it, so a boundary found in a prefix is also the
    first in the whole text. The result therefore does not depend on how text arrives.
    """
    end = _SENTENCE_END.search(text)
    return end.end() if end else None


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


def early_split(sentence: AlignedText, mid_clause: bool, shortest: bool = False) -> int | None:
    """The last place, or the first, where a sentence can be split whatever follows."""
    boundaries = [(_SAFE_CLAUSE_END, _MIN_CLAUSE_WIDTH), (_SAFE_WORD_END, _MIN_PHRASE_WIDTH)]
    plain = next(_OPEN_MATHS.finditer(sentence.masked)).start()  # A formula is read whole.
    for pattern, min_width in boundaries[: 1 + mid_clause]:
        ends = _ends(pattern, sentence.masked, plain)
        min_end = count_fitting(sentence.written, min_width - 1)
        if ends := [end for end in ends if end > min_end]:
            return ends[0 if shortest else -1]
    return None


def wrap(text: str, limit: ChunkLimit) -> Iterator[str]:
    """Split a chunk that is still too wide, because one written word has a very long reading."""
    width = min(2 * limit.width, LATER_CHUNK.width)  # An amount is better late than cut in two.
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
    for pattern in (*_PLAIN_WORD_ENDS, _WORD_END):
        if words := [end for end in _ends(pattern, text, max_end) if end > max_end // 3]:
            return words[-1]
    return max(_ends(_GRAPHEME, text, max_end) or [next(_GRAPHEME.finditer(text)).end()])


def _ends(pattern: regex.Pattern[str], text: str, max_end: int) -> list[int]:
    ends = (match.end() for match in pattern.finditer(text))
    return list(itertools.takewhile(max_end.__ge__, ends))


@functools.lru_cache(maxsize=8192)
def _width(text: str) -> int:
    return sum(3 if wcwidth(character) == 2 else 1 for character in text)
