"""Where to break text into lines, cues and paragraphs, so that phrases stay whole.

Each place between two words gets a cost, and dynamic programming finds the cheapest set of breaks,
as in Knuth and Plass's line breaking.
"""

import functools
import itertools
import math
import re
from collections.abc import Callable, Sequence

import budoux
from wcwidth import wcswidth

from voxfleet_gateway.asr.function_words import FunctionWords, function_words, likeliest_language
from voxfleet_shared.text import ORDINAL, ends_clause, ends_sentence, is_unspaced, scripts_of
from voxfleet_shared.transcription import Word

_PUNCTUATION, _BEFORE_CLAUSE, _BEFORE_PHRASE, _PLAIN = 0.0, 1.5, 3.0, 5.0
IN_PHRASE = 18.0
_DOUBTFUL = 7.5
"""Probably inside a phrase."""
_IN_WORD, _BEFORE_SIGN = 26.0, 40.0
_PAUSE_CREDIT, _FULL_PAUSE_S = 3.0, 0.6
"""A speaker's pause makes a break cheaper by up to this much."""
_MAX_CHOICES = 48
"""The ends that are tried for each piece, so that time is linear in the text's length."""

_EDGES = re.compile(r"^\W+|\W+$")
_LONG_WORD = re.compile(r"\s*[^\W\d]{4}")
_CLOSING = re.compile(r"\s*[,.;:!?…%»”)\]，。、；：！？」』）ー々ぁぃぅぇぉっゃゅょッャュョ](?!\d)")
_OPENING = re.compile(r"[«(\[¿¡「『（]$")
_PARSERS = {
    "Kana": budoux.load_default_japanese_parser,
    "Han": budoux.load_default_simplified_chinese_parser,
    "Thai": budoux.load_default_thai_parser,
}


def width(text: str) -> int:
    """In columns, of which a Chinese character takes two."""
    columns = wcswidth(text)
    return len(text) if columns < 0 else columns


def break_costs(words: Sequence[Word], language: str) -> list[float]:
    """The cost of a break before each word, and after the last. Both ends are free."""
    texts = [word.text for word in words]
    bare = [_EDGES.sub("", text).lower().replace("’", "'") for text in texts]
    language = language or likeliest_language(bare)
    lists, starts = function_words(language), _phrase_starts(texts, language)
    costs = [0.0]
    for at, offset in enumerate(itertools.accumulate(map(len, texts[:-1])), 1):
        before, after = texts[at - 1], texts[at]
        if _CLOSING.match(after) or _OPENING.search(before):
            cost = _BEFORE_SIGN
        elif language == "de" and at > 1 and _is_ordinal(bare[at - 2], before, bare[at], lists):
            cost = IN_PHRASE
        elif ends_clause(before) or _has_full_stop(before, after) or before.endswith(("…", "...")):
            cost = _PUNCTUATION
        elif not after[:1].isspace():
            cost = _cost_between(bare[at - 1], bare[at], lists, _BEFORE_PHRASE)
            cost = cost if offset in starts else _IN_WORD
        elif is_unspaced(before[-1:]) and is_unspaced(after[1:2]):  # The space ends a clause.
            cost = _PUNCTUATION
        elif _is_name_or_amount(before, after, lists.leads(bare[at]), language):
            cost = IN_PHRASE
        else:
            # After "the" and one word, as in "the foreign / residents", the noun may be to come.
            may_modify = at > 1 and bare[at - 2] in lists.leading
            cost = _cost_between(bare[at - 1], bare[at], lists, _DOUBTFUL if may_modify else _PLAIN)
        pause = min(max(words[at].start - words[at - 1].end, 0), _FULL_PAUSE_S)
        costs.append(cost - _PAUSE_CREDIT * pause / _FULL_PAUSE_S * (cost < IN_PHRASE))
    return [*costs, 0.0]


def _is_ordinal(earlier: str, word: str, after: str, lists: FunctionWords) -> bool:
    """As in "der 2. Versuch", and not "um 3. Die"."""
    return bool(ORDINAL.fullmatch(word.strip())) and lists.leads(earlier) and not lists.leads(after)


def _has_full_stop(before: str, after: str) -> bool:
    """Even before lower case, as in "news. mister Crow", if it is too long for an abbreviation."""
    return ends_sentence(before, "" if _LONG_WORD.match(before) else after)


def _is_name_or_amount(before: str, after: str, is_function_word: bool, language: str) -> bool:
    """As in "New / Jersey", "Nr. / 5" and "15 / metres". German gives every noun a capital."""
    is_name = before.lstrip()[:1].isupper() and after.lstrip()[:1].isupper() and language != "de"
    is_abbreviation = before.endswith(".") and not after.lstrip()[:1].islower()
    return (is_name or is_abbreviation or before[-1:].isdigit()) and not is_function_word


def _cost_between(before: str, after: str, lists: FunctionWords, otherwise: float) -> float:
    if f"{before}_{after}" in lists.pairs:
        return _IN_WORD
    if after in lists.trailing or (lists.leads(before) and before not in lists.conjunctions):
        return IN_PHRASE
    if before in lists.conjunctions:
        return _DOUBTFUL
    if after in lists.conjunctions:
        return _BEFORE_CLAUSE
    return _BEFORE_PHRASE if lists.leads(after) else otherwise


def _phrase_starts(texts: Sequence[str], language: str) -> set[int]:
    """Their offsets, in a script without spaces. BudouX has no model for Lao, Khmer or Burmese."""
    text = "".join(texts)
    if not any(map(is_unspaced, text)):
        return set()
    scripts = {*scripts_of(text), *["Kana"] * (language == "ja")}
    script = next((each for each in _PARSERS if each in scripts), None)
    phrases = _parser(script).parse(text) if script else texts
    return set(itertools.accumulate(map(len, phrases)))


@functools.cache
def _parser(script: str) -> budoux.Parser:
    return _PARSERS[script]()


def cheapest_split(
    furthest: Sequence[int], cost: Callable[[int, int], float]
) -> list[tuple[int, int]]:
    """Cut items into pieces, each given as its first item and its stop, at the least total cost.

    A piece that begins at item `i` may stop no later than `furthest[i]`, which must exceed `i`.
    """
    count = len(furthest)
    totals, stops = [math.inf] * count + [0.0], [count] * count
    for first in reversed(range(count)):
        for stop in range(furthest[first], max(first, furthest[first] - _MAX_CHOICES), -1):
            if (total := cost(first, stop) + totals[stop]) < totals[first]:
                totals[first], stops[first] = total, stop
    pieces, first = [], 0
    while first < count:
        pieces.append((first, stops[first]))
        first = stops[first]
    return pieces
