"""The words of a script and of a transcript, reduced to the letters that are compared."""

import bisect
import functools
import itertools
import re
import unicodedata
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from voxfleet_gateway.asr import numerals
from voxfleet_gateway.asr.languages import ChineseScript
from voxfleet_shared.text import ends_clause, ends_sentence, is_unspaced, roman_value, word_spans
from voxfleet_shared.transcription import Word

LETTER = 4
"""The score of a matching letter. Scores are integers, so that a path can be retraced exactly."""

_MAX_LETTERS = 100
"""The rest of a longer word, such as an address, is not compared."""
_PAUSE_S = 0.25
_SPOKEN_SIGNS = frozenset("&%+=@§°×÷$€£¥")
_OPENERS = frozenset("([{«„“‘¿¡「『（《〈【")
_NUMBER = re.compile(r"\d{1,3}(?:[,.'’]\d{3})+(?!\d)|\d+")
_ROMAN = re.compile(r"\b(?=[IVXL]{2})(XL|L?X{0,3})(IX|IV|V?I{0,3})\b")
"""Up to 89. With C, D and M it would match words, such as "MIX"."""
_ABBREVIATION = re.compile(
    rf"[{''.join(_SPOKEN_SIGNS)}]|[^\W\d_][./]\w|\d[^\W\d_]"  # °F, e.g., km/h, 5kg
    r"|^\W*(?:[A-Z]{2,5}s?|(?i:[b-df-hj-np-tv-xz]+|etc))\W*$"  # USA, mph
)
_INNER_BREAK = re.compile(r"\w\W*(?:[—–…]|--|\.\.\.)\W*\w")
_NEWLINE = re.compile("\r\n|[\r\n\v\f\x85\u2028\u2029]")
_HIRAGANA = {code: code - 0x60 for code in range(0x30A1, 0x30F7)}


class Boundary(IntEnum):
    """What lies between two words. The value is the cost of starting or ending a skip there."""

    PARAGRAPH = LETTER
    SENTENCE = 5 * LETTER // 4
    LINE = 5 * LETTER // 2
    PAUSE = 3 * LETTER
    CLAUSE = 4 * LETTER
    WORD = 6 * LETTER


class Token(NamedTuple):
    letters: str
    weights: tuple[int, ...]
    """What each letter scores if it matches."""
    weight: int
    has_digits: bool
    is_number: bool
    is_abbreviation: bool
    """Its letters may say little about what is spoken."""
    has_break: bool
    """It is two words that a dash or an ellipsis joins."""


@dataclass(frozen=True)
class Tokens:
    items: Sequence[Token]
    boundaries: Sequence[Boundary]
    """Before each token, and after the last."""


class Script:
    """A text as words. Punctuation that stands apart goes with the word beside it."""

    def __init__(self, text: str, cuts: Sequence[int]) -> None:
        """`cuts` are more offsets at which words end, in order."""
        self.text = text
        self.starts, self.ends = array("l"), array("l")
        leading: int | None = None
        for start, end in _cut_spans(text, cuts):
            if any(it.isalnum() or it in _SPOKEN_SIGNS for it in text[start:end]):
                self.starts.append(start if leading is None else leading)
                # Without spaces, an opening bracket is in the span before its own.
                leading = end - 1 if self._opens_next(end) else None
                self.ends.append(leading or end)
            elif leading is None:
                if self.ends and text[start] not in _OPENERS and not self._newlines(-1, start):
                    self.ends[-1] = end
                else:
                    leading = start
        if leading is not None and self.ends:
            self.ends[-1] = len(text.rstrip())

    def __len__(self) -> int:
        return len(self.starts)

    def word(self, at: int, previous: int | None) -> str:
        """As a transcript has it: on one line, with any space that joins it to `previous`."""
        start, is_spaced = self.starts[at], False
        if previous is not None and (end := self.ends[previous]) < start:
            is_plain_space = previous + 1 == at and not self._newlines(previous, start)
            is_spaced = is_plain_space or not (
                is_unspaced(self.text[end - 1]) and is_unspaced(self.text[start])
            )
        return " " * is_spaced + " ".join(self.text[start : self.ends[at]].split())

    def tokens(self, tokenizer: "Tokenizer") -> Tokens:
        items, boundaries, before = [], [], ""
        for at, (start, end) in enumerate(zip(self.starts, self.ends, strict=True)):
            word = self.text[start:end]
            items.append(tokenizer.token(word))
            newlines = self._newlines(at - 1, start) if at else 2
            boundaries.append(_written_boundary(before, word, newlines))
            before = "".join(word[-_MAX_LETTERS:].split())
        return Tokens(items, [*boundaries, Boundary.PARAGRAPH])

    def lines(self) -> Iterator[range]:
        firsts = [
            at for at, start in enumerate(self.starts) if not at or self._newlines(at - 1, start)
        ]
        return itertools.starmap(range, itertools.pairwise([*firsts, len(self)]))

    def _opens_next(self, end: int) -> bool:
        return self.text[end - 1] in _OPENERS and bool(self.text[end : end + 1].strip())

    def _newlines(self, after_word: int, stop: int) -> int:
        return len(_NEWLINE.findall(self.text, self.ends[after_word], stop))


def _cut_spans(text: str, cuts: Sequence[int]) -> Iterator[tuple[int, int]]:
    for start, end in word_spans(text):
        inner = cuts[bisect.bisect_right(cuts, start) : bisect.bisect_left(cuts, end)]
        if inner:  # Punctuation at either end stays where it is.
            letters = [at for at in range(start, end) if text[at].isalnum()]
            inner = [cut for cut in inner if letters and letters[0] < cut <= letters[-1]]
        yield from itertools.pairwise([start, *inner, end])


def _written_boundary(before: str, after: str, newlines: int) -> Boundary:
    if newlines > 1:
        return Boundary.PARAGRAPH
    if ends_sentence(before, after):
        return Boundary.SENTENCE
    if newlines:
        return Boundary.LINE
    return Boundary.CLAUSE if ends_clause(before) else Boundary.WORD


def speech_tokens(words: Sequence[Word], tokenizer: "Tokenizer") -> Tokens:
    boundaries = [Boundary.PAUSE] * (len(words) + 1)
    boundaries[0] = boundaries[-1] = Boundary.LINE  # An intro or outro is the likeliest skip.
    for at in range(1, len(words)):
        before, after = words[at - 1], words[at]
        if after.start - before.end < _PAUSE_S:
            written = _written_boundary(before.text, after.text, 0)
            boundaries[at] = max(written, Boundary.PAUSE)
    return Tokens([tokenizer.token(word.text) for word in words], boundaries)


class Tokenizer:
    """Both sides use one, so that the same digits are spelt the same."""

    def __init__(self, language: str, texts: Iterable[str]) -> None:
        self._language = language
        reads_numbers = language in numerals.languages() and any(map(_NUMBER.search, texts))
        self._numbers = _number_words(language) if reads_numbers else None
        self._spell = functools.cache(functools.partial(numerals.spell, language=language))
        self.token = functools.cache(self._token)

    def _token(self, word: str) -> Token:
        word = "".join(word.split())[: 4 * _MAX_LETTERS]
        folded = numerals.fold(_ROMAN.sub(_roman_to_digits, word))
        spelt, count = _NUMBER.subn(self._spell_digits, folded)
        letters = _letters(numerals.fold(spelt))[:_MAX_LETTERS] or folded[:1] or "?"
        weights = tuple(map(_weight, letters))
        is_number = bool(count) or self._is_number_word(folded)
        shape = bool(_ABBREVIATION.search(word)), bool(_INNER_BREAK.search(word))
        return Token(letters, weights, sum(weights), bool(count), is_number, *shape)

    def _spell_digits(self, found: re.Match[str]) -> str:
        """Long numbers go digit by digit, as most are read. That bounds the spelling's work too."""
        digits = "".join(filter(str.isdecimal, found[0]))
        is_round = len(digits) <= 12 and len(digits.rstrip("0")) <= 3
        is_whole = int(digits[0]) and (len(digits) <= 4 or is_round)
        return " ".join(self._spell(int(it)) for it in ([digits] if is_whole else digits))

    def _is_number_word(self, folded: str) -> bool:
        parts, numbers = re.findall(r"[^\W_]+", folded), self._numbers
        return bool(numbers and parts and all(map(numbers.read, parts)))


_number_words = functools.lru_cache(maxsize=8)(numerals.NumberWords)


def _roman_to_digits(found: re.Match[str]) -> str:
    return str(roman_value(found[0]) or "")


def _letters(text: str) -> str:
    """Without what writers choose freely: vowel points, and the kind of kana or of Han."""
    if not text.isascii():
        text = ChineseScript.SIMPLIFIED.convert(text) if any(map(_is_han, text)) else text
        text = unicodedata.normalize("NFD", text).translate(_HIRAGANA)
    kept = (it for it in text if unicodedata.category(it)[0] in "LMN")
    return "".join(it for it in kept if not unicodedata.combining(it))


def _is_han(letter: str) -> bool:
    return "\u3400" <= letter <= "\u9fff" or letter >= "\U00020000"


def _weight(letter: str) -> int:
    """A syllable says more than a letter does, and is less likely to match by chance."""
    return 5 * LETTER // 2 if _is_han(letter) else LETTER * (1 + ("\u3040" < letter < "\u3100"))
