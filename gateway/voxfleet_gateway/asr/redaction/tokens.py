"""Splits text into tokens, each with what it may mean in a number or an address."""

import functools
import itertools
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import regex
from rapidfuzz import process
from rapidfuzz.distance import OSA

from voxfleet_gateway.asr import numerals
from voxfleet_gateway.asr.redaction import vocabulary
from voxfleet_gateway.asr.redaction.vocabulary import Role
from voxfleet_shared.formats import RedactionKind
from voxfleet_shared.text import is_unspaced, scripts_of

PHRASE_WORDS, REACH = 3, 12
MAX_REACH = 30
"""No token affects an earlier one that is more words than this from every sign of an item."""

_SENTENCE_ENDS = frozenset(".!?。！？")
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]"
_LABEL = r"\[[A-Z]+\]"
"""One token, or the "card" in it would announce an item when a job is corrected."""
_TIME_OF_DAY = r"(?<=\d ?)(?i:[ap]\.m)(?![\p{L}\d@]|\.\p{L})"
_CONTRACTION = r"(?i:it|that)['’]s\b"
_SIGN_BEFORE, _SIGN_AFTER = regex.compile(r"\p{Sc} ?$"), regex.compile(r"\s?[\p{Sc}%](?!\s?\d)")
_MIN_FOREIGN_DIGITS = 4
_MIN_MISSPELT_LETTERS = 6
_LETTERS = rf"[[\p{{L}}\p{{M}}]--{_UNSPACED}]+"


@dataclass(slots=True)
class Token:
    text: str
    """Folded."""
    start: int
    end: int
    before: str
    """The spaces and punctuation since the last token."""
    role: Role | None = None
    values: tuple[int, ...] = ()
    """Those of a number word's parts."""
    digits: int = 0
    """How many it has, if it is written in digits."""
    has_sign: bool = False
    """It is written with a currency sign or a percent sign."""
    is_joiner: bool = False
    is_article: bool = False
    speaker: str | None = None
    kind: RedactionKind | None = None
    """Set once it is found to be part of an item."""

    @property
    def is_number(self) -> bool:
        return bool(self.digits or self.values)

    @property
    def may_be_digit(self) -> bool:
        return self.role is Role.MAYBE_DIGIT or self.text in vocabulary.COMMON_WORDS

    @property
    def starts_sentence(self) -> bool:
        return not _SENTENCE_ENDS.isdisjoint(self.before)

    @property
    def width(self) -> float:
        """In words. Without spaces a token is one letter."""
        return 0.5 if is_unspaced(self.text[0]) else 1


class _Lexicon:
    def __init__(self, language: str) -> None:
        self.numbers = numerals.NumberWords(language)
        self.roles = {numerals.fold(word): it for word, it in vocabulary.roles(language).items()}
        self.has_article = language in vocabulary.ONE_IS_AN_ARTICLE
        self._affixes = regex.compile(vocabulary.AFFIXES.get(language, ""))
        self._long_words = [it for it in self.numbers.values if len(it) >= _MIN_MISSPELT_LETTERS]

    def read(self, word: str) -> list[int]:
        bare = self._affixes.sub("", word)
        return (self.numbers.read(bare) if bare != word else []) or self.numbers.read(word)

    def read_misspelt(self, word: str) -> list[int]:
        near = process.extractOne(word, self._long_words, scorer=OSA.distance, score_cutoff=1)
        return [self.numbers.values[near[0]]] if near else []


_lexicon = functools.cache(_Lexicon)


@functools.cache
def known_scripts(language: str) -> frozenset[str]:
    """Those in which the language's number words are known."""
    lexicon = _lexicon(language)
    digits = (word for word, role in lexicon.roles.items() if role is Role.DIGIT)
    return frozenset(scripts_of("".join([*lexicon.numbers.values, *digits])))


@functools.lru_cache(maxsize=64)
def _pattern(languages: tuple[str, ...]) -> regex.Pattern[str]:
    """Where no spaces set words apart, the known ones are looked for, the longest first."""
    words = {*vocabulary.GENERIC_DOMAINS}
    for lexicon in map(_lexicon, languages):
        words |= {*lexicon.numbers.values, *lexicon.numbers.joiners, *lexicon.roles}
    known = sorted((it for it in words if is_unspaced(it[0])), key=len, reverse=True)
    figures = r"[\d\p{No}]+|[@＠]"
    phrases = _LABEL, _TIME_OF_DAY, _CONTRACTION
    choices = [*phrases, *map(regex.escape, known), figures, _LETTERS, _UNSPACED]
    return regex.compile("|".join(choices), regex.V1)


def tokenise(text: str, languages: tuple[str, ...]) -> list[Token]:
    """`languages` must be among `numerals.languages()`. The first wins where they differ."""
    tokens = _tokenise(text, languages)
    if others := sorted(_dictated_in(tokens).difference(languages)):
        return _tokenise(text, (*languages, *others))
    return tokens


def _tokenise(text: str, languages: tuple[str, ...]) -> list[Token]:
    lexicons, tokens, end = [*map(_lexicon, languages)], [], 0
    for match in _pattern(languages).finditer(text):
        word = numerals.fold(match[0]) or match[0]
        token = Token(word, *match.span(), text[end : match.start()])
        end = match.end()
        if unicodedata.category(match[0][0]) in ("Nd", "No"):
            token.digits = len(match[0])
            sign = _SIGN_BEFORE.search(token.before[-2:]) or _SIGN_AFTER.match(text, end)
            token.has_sign = bool(sign)
        else:
            _look_up(token, lexicons)
        tokens.append(token)
    mark_phrases(tokens)
    if languages[0] != "en":  # Elsewhere, spellings vary and recognisers are less sure of them.
        pairs = [*itertools.pairwise(tokens), *itertools.pairwise(reversed(tokens))]
        for number, other in pairs:
            if number.values and not (number.is_article or other.is_number or other.role):
                other.values = tuple(lexicons[0].read_misspelt(other.text))
    return tokens


def mark_phrases(tokens: Sequence[Token]) -> None:
    """Cues of more than one word."""
    for last, four, after in zip(tokens, tokens[1:], tokens[2:], strict=False):
        if last.text == "last" and four.text in ("four", "4") and after.role is not Role.UNIT:
            last.role = Role.CARD_CUE
    for at, token in enumerate(tokens):
        if token.text in vocabulary.CUES_IN_CONTEXT:
            earlier = {it.text for it in tokens[max(0, at - PHRASE_WORDS) : at]}
            for role, words in vocabulary.CUES_IN_CONTEXT[token.text].items():
                token.role = role if earlier & words else token.role


def _dictated_in(tokens: Sequence[Token]) -> set[str]:
    """People read out digits in their first language, whatever they speak around them."""
    found: set[str] = set()
    streaks: dict[str, tuple[str, ...]] = {}
    for token in tokens:
        languages = _digit_words().get(token.text, ())
        streaks = {
            it: (*streaks.get(it, ()), token.text)[-_MIN_FOREIGN_DIGITS:] for it in languages
        }
        for language, words in streaks.items():
            # Not one word repeated: "on" is a number in Turkish.
            if len(words) == _MIN_FOREIGN_DIGITS and len(set(words)) > 2 and not token.is_number:
                found.add(language)
    return found


@functools.cache
def _digit_words() -> dict[str, set[str]]:
    """The languages of each word that digits are read with, singly or in pairs."""
    languages = defaultdict(set)
    for language in vocabulary.LANGUAGES & numerals.languages():
        spelt = " ".join(numerals.spell(number, language) for number in range(100))
        for word in regex.findall(r"[\p{L}\p{M}]+", numerals.fold(spelt)):
            languages[word].add(language)
    return languages


def _look_up(token: Token, lexicons: list[_Lexicon]) -> None:
    for lexicon in lexicons:
        token.role = token.role or lexicon.roles.get(token.text)
        token.is_joiner |= token.text in lexicon.numbers.joiners
        if not token.values and (values := lexicon.read(token.text)):
            token.values, token.is_article = tuple(values), lexicon.has_article and values == [1]
    if token.role is Role.UNIT and token.values:  # Korean has one word for "one" and "day".
        token.role = None
    if token.role is Role.DIGIT:
        token.values = token.values or (0,)
