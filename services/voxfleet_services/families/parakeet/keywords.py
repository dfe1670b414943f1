"""The terms that a request wants boosted: finding them in its prompt, matching and spelling them.

Terms are matched as text and not as tokens, so the model may write them in any case and with any
tokenisation.
"""

import bisect
import functools
import itertools
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

from voxfleet_services.families.parakeet.tokenizer import ParakeetTokenizer
from voxfleet_shared.text import ends_sentence

_MAX_TERMS = 1000
_CACHED_WORDS = 4096
_MAX_LIST_ITEM_WORDS = 3
_MAX_COMMON_TOKENS = 2
"""A word that takes no more is a frequent one, which the model needs no help with."""

# A bonus is in nats. A long term is less likely to fit other speech by chance, and the model
# knows least about how names are spelt.
_FREE_LETTERS, _MAX_LETTER_NATS, _NAME_NATS = 2, 8, 3
_LONG_LIST, _MAX_LIST_NATS = 300, 5
"""The shorter a list is than this, the likelier each of its terms is to be said."""
_PROSE_SHARE = 0.5
_MIN_PLURAL_LETTERS, _PLURAL_NATS = 5, -2

_ENCLOSING = " \"'“”„‘«»()[]{}¿¡*\N{BYTE ORDER MARK}\N{ZERO WIDTH SPACE}"
_UNUSUAL = re.compile(r"[^\w' ]|\d|[a-z][A-Z]")
_LIST_SEPARATOR = re.compile(r"[,:](?!\d)|(?<!\d)[,:]|[;\n，、]")
_JOINT = re.compile(
    r"(?<=[^\W\d])[-/_,:&] ?(?=\w)|(?<=\d)[-/_,:&] ?(?=[^\W\d])"  # Wi-Fi, but not 24/7
    r"|(?<=[^\W\d]{2})\. ?(?=\w)"  # Node.js, but not U.S.
    r"|(?<=[^\W\d])(?=\d)|(?<=\d)(?=[^\W\d])"  # B12
    r"|(?<=[a-z]{2})(?=[A-Z][a-z]{2})"  # VoxFleet
)
_SYMBOLS = {"&": "and", "+": "plus", "#": "sharp", "@": "at", ".": "dot", "®": "", "™": ""}
_SPOKEN_SYMBOLS = {ord(symbol): f" {word} " for symbol, word in _SYMBOLS.items()}
_NUMBERS = "zero one two three four five six seven eight nine ten eleven twelve"
_SPOKEN_NUMBERS = {str(number): f" {word} " for number, word in enumerate(_NUMBERS.split())}
_NUMBER = re.compile(r"-?(?<![\d.,])(\d+)(?![.,]?\d)-?")
_PLAIN = str.maketrans("øłđðıħ", "olddih") | str.maketrans({"þ": "th", "æ": "ae", "œ": "oe"})


class _Kind(Enum):
    NAME = auto()
    """It was given with a capital."""
    LISTED = auto()
    PROSE = auto()
    """A word that merely occurs in a prompt's sentences."""


class Term(NamedTuple):
    spelling: str
    bonus: float
    """In nats."""
    is_common: bool
    """Its letters also make an ordinary word, as with "US" or "Will", so its capitals count."""

    def accepts(self, written: str) -> bool:
        pairs = zip(*(filter(str.isalpha, it) for it in (self.spelling, written)), strict=False)
        return not (self.is_common and any(a.isupper() and b.islower() for a, b in pairs))

    def respell(self, pieces: Sequence[str]) -> list[str]:
        """Share the term's spelling among the pieces that matched it, letter for letter."""
        written, spelling = "".join(pieces).lstrip(), self.spelling
        if spelling.islower():  # It says nothing about case, so the model's stands.
            if written.lower() == spelling:
                return list(pieces)
            spelling = spelling.capitalize() if written[0].isupper() else spelling
        spelling = " " * pieces[0].startswith(" ") + spelling
        ends = [0, *(at + 1 for at, character in enumerate(spelling) if character.isalnum())]
        counts = itertools.accumulate(sum(map(str.isalnum, piece)) for piece in pieces[:-1])
        cuts = [0, *(ends[min(count, len(ends) - 1)] for count in counts), len(spelling)]
        return [spelling[start:end] for start, end in itertools.pairwise(cuts)]


class KeywordTrie:
    """A trie over case-folded text. A node is a prefix, found by bisecting the sorted keys."""

    def __init__(self, tokenizer: ParakeetTokenizer, keywords: Sequence[str], prompt: str) -> None:
        self.pieces = tokenizer.pieces
        self._characters = tokenizer.characters
        self._count_tokens = functools.lru_cache(_CACHED_WORDS)(tokenizer.count_tokens)
        listed = ((it, _Kind.NAME if _is_name(it) else _Kind.LISTED) for it in keywords)
        kinds = _first_distinct(itertools.chain(listed, self._terms_in(prompt)))
        list_nats = min(math.log(max(_LONG_LIST / (len(kinds) or 1), 1)), _MAX_LIST_NATS)
        kinds |= _first_distinct(it for it in self._name_parts(kinds) if it[0] not in kinds)
        terms = [self._term(spelling, kind, list_nats) for spelling, kind in kinds.items()]
        self.terms: dict[str, Term] = {}
        # A term's own spelling comes before any other term's variant.
        for term in terms:
            self.terms.setdefault(term.spelling.casefold(), term)
        for term in terms:
            for key, variant in self._variants(term):
                self.terms.setdefault(key, variant)
        self._keys = sorted(self.terms)
        self._count_tokens.cache_clear()

    def has_prefix(self, prefix: str) -> bool:
        at = bisect.bisect_left(self._keys, prefix)
        return at < len(self._keys) and self._keys[at].startswith(prefix)

    def _is_common(self, text: str) -> bool:
        words = text.lower().replace("'", " ").split()
        sizes = map(self._count_tokens, words)
        return not _UNUSUAL.search(text) and all(size <= _MAX_COMMON_TOKENS for size in sizes)

    def _term(self, spelling: str, kind: _Kind, list_nats: float) -> Term:
        bonus: float = min(sum(map(str.isalnum, spelling)) - _FREE_LETTERS, _MAX_LETTER_NATS)
        if not (is_common := self._is_common(spelling)):
            bonus += list_nats + _NAME_NATS * (kind is _Kind.NAME)
        share = _PROSE_SHARE if kind is _Kind.PROSE else 1
        return Term(spelling, share * max(bonus, 0), is_common)

    def _variants(self, term: Term) -> Iterator[tuple[str, Term]]:
        """The other ways in which the model may write a term."""
        spelling = term.spelling
        forms = {spelling.replace(" ", "-"), *(_JOINT.sub(it, spelling) for it in ("", " ", "-"))}
        # Accents tell ordinary words apart, but the model may not know those of a name.
        letters = filter(str.isalpha, spelling.casefold())
        if not (spelling.islower() and self._characters.issuperset(letters)):
            forms |= {_without_accents(form) for form in (spelling, *forms)}
        for form in forms - {spelling}:
            yield form.casefold(), term._replace(is_common=self._is_common(form.lower()))
        if not spelling.isdigit():
            spoken = _NUMBER.sub(lambda it: _SPOKEN_NUMBERS.get(it[1], it[0]), spelling)
            yield " ".join(spoken.translate(_SPOKEN_SYMBOLS).casefold().split()), term
        # Or "invoices" would turn into the listed "invoice".
        if len(spelling) >= _MIN_PLURAL_LETTERS and spelling[-1].isalpha():
            is_plural = spelling.endswith("s") and spelling.islower()
            other = spelling.removesuffix("s") if is_plural else spelling + "s"
            bonus = max(term.bonus + _PLURAL_NATS, 0)
            if other[-1].isalpha():
                yield other.casefold(), term._replace(spelling=other, bonus=bonus)

    def _name_parts(self, terms: Iterable[str]) -> Iterator[tuple[str, _Kind]]:
        """A word of a name may be said alone. It may then be no name, so its case is left open."""
        for word in (_trim(word) for term in terms if " " in term for word in term.split()):
            if _is_name(word) and not self._is_common(word):
                yield word.lower() if word.istitle() else word, _Kind.NAME

    def _terms_in(self, prompt: str) -> Iterator[tuple[str, _Kind]]:
        """The items of a list, or the names and rare words of prose. The last clause goes first."""
        given = _LIST_SEPARATOR.split(prompt)
        is_short = [len(it.split()) <= _MAX_LIST_ITEM_WORDS for it in given if it.strip()]
        is_sentence = len(is_short) == 1 and ends_sentence(prompt.strip(), "")
        is_list = sum(is_short) >= len(is_short) * 2 / 3 and not is_sentence
        titled = {_trim(it).lower() for it in prompt.split() if it.istitle()}
        for item in reversed(_LIST_SEPARATOR.split(_without_sentence_case(prompt))):
            if is_list and len(item.split()) <= _MAX_LIST_ITEM_WORDS:
                terms, kind = [_trim(item)], _Kind.LISTED
            else:
                terms, kind = [it for it in _phrases(item) if not self._is_common(it)], _Kind.PROSE
            yield from ((it, _Kind.NAME if _is_name(it) or it in titled else kind) for it in terms)


def _phrases(prose: str) -> Iterator[str]:
    """Each run of capitalised words, and each other word."""
    for is_name, run in itertools.groupby(prose.split(), _is_name):
        yield from map(_trim, " ".join(run).split(". " if is_name else " "))


def _is_name(text: str) -> bool:
    return text != text.lower() and _trim(text).partition("'")[0] != "I"


def _first_distinct(terms: Iterable[tuple[str, _Kind]]) -> dict[str, _Kind]:
    kinds: dict[str, _Kind] = {}
    for given, kind in terms:
        if any(map(str.isalnum, term := _trim(given))):
            kinds.setdefault(term, kind)
        if len(kinds) == _MAX_TERMS:
            break
    return kinds


def _trim(term: str) -> str:
    term = " ".join(unicodedata.normalize("NFC", term).replace("’", "'").split())
    return term.lstrip(_ENCLOSING).rstrip(_ENCLOSING + ".,;:!?…")


def _without_sentence_case(prompt: str) -> str:
    """Capitals are no part of a spelling at the start of a sentence, or throughout one."""
    lines = []
    for line in prompt.splitlines():
        words = line.split()
        is_long = len(words) > _MAX_LIST_ITEM_WORDS * (1 + line.count(","))
        if is_long and line.isupper():
            words = line.lower().split()
        elif is_long or ends_sentence(line.strip(), ""):
            pairs = itertools.pairwise([".", *words])
            words = [b.lower() if ends_sentence(a, b) and b.istitle() else b for a, b in pairs]
        lines.append(" ".join(words))
    return "\n".join(lines)


def _without_accents(text: str) -> str:
    if text.isascii():
        return text
    letters = unicodedata.normalize("NFKD", text.casefold().translate(_PLAIN))
    return "".join(itertools.filterfalse(unicodedata.combining, letters))
