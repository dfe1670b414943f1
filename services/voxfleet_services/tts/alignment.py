"""Which word of a text each phoneme belongs to, and from that, when each word is spoken."""

import itertools
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import regex
from rapidfuzz.distance import Levenshtein

from voxfleet_shared.speech import Pronunciation, TimedSpan

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}"
_WORD = regex.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")
_PUNCTUATION = regex.compile(r"[^\w\s'’-]")
_IPA_LETTER = regex.compile("[a-zæ-ʯβθχ]")
"""A pronunciation without one would be silent, so its text is read instead."""
_MIN_PAUSE_S = 0.12


class Word(NamedTuple):
    start: int
    end: int
    ipa: str | None = None
    """The user's own pronunciation."""


class Phoneme(NamedTuple):
    symbol: str
    word: Word | None = None
    """None for a space or a punctuation mark."""


TimedPhoneme = tuple[Word | None, float, float]
"""A phoneme's word, and its start and end in seconds."""


def split_words(text: str, pronunciations: Iterable[Pronunciation]) -> list[Word]:
    """Split at spaces and at CJK characters. Text with a pronunciation is one word."""

    def between(start: int, end: int) -> list[Word]:
        return [Word(*match.span()) for match in _WORD.finditer(text, start, end)]

    words, at = [], 0
    for each in sorted(pronunciations, key=lambda it: it.start):
        if each.start >= at and _IPA_LETTER.search(each.ipa):
            words += [*between(at, each.start), Word(each.start, each.end, each.ipa)]
            at = each.end
    return words + between(at, len(text))


def is_sound(symbol: str) -> bool:
    return unicodedata.category(symbol[0])[0] not in "PZC"


def phonemise_words(
    text: str,
    words: Sequence[Word],
    phonemise: Callable[[str], Sequence[str]],
    from_ipa: Callable[[str], Sequence[str]],
    phonemise_word: Callable[[str], Sequence[str]] | None = None,
) -> list[Phoneme]:
    """Phonemise the whole text, and give each phoneme its word.

    In context a phonemiser joins, splits and changes words, so its output is aligned by edit
    distance with that for each word alone, which `phonemise_word` may approximate. Words that have
    a pronunciation are replaced afterwards, so that their neighbours are still read in context.
    """
    for start, end, ipa in words:
        if ipa is not None:  # A mark in such a word must not end the sentence.
            text = text[:start] + _PUNCTUATION.sub(" ", text[start:end]) + text[end:]
    alone: list[Phoneme] = []
    for word in words:
        symbols = (phonemise_word or phonemise)(text[word.start : word.end])
        alone += [*(Phoneme(each, word) for each in symbols if not each.isspace()), Phoneme(" ")]
    phonemes = _align(phonemise(text), alone)
    for word in words:
        if word.ipa is not None:
            _replace(phonemes, word, from_ipa(word.ipa))
    return phonemes


def _align(symbols: Sequence[str], alone: Sequence[Phoneme]) -> list[Phoneme]:
    owners: list[Word | None] = [None] * len(symbols)
    for edit in Levenshtein.opcodes(list(symbols), [each.symbol for each in alone]):
        if edit.tag in ("equal", "replace"):
            matched = alone[edit.dest_start : edit.dest_end]
            owners[edit.src_start : edit.src_end] = [each.word for each in matched]
    sounds = [at for at, symbol in enumerate(symbols) if is_sound(symbol)]
    found = {at: owners[at] for at in sounds}
    # A sound that only context adds joins the sound that it touches, or else the word before.
    for order, step in ((sounds, -1), (sounds[::-1], 1)):
        for at in order:
            found[at] = found[at] or found.get(at + step)
    previous = next(filter(None, found.values()), None)
    for at in sounds:
        previous = found[at] = found[at] or previous
    return [Phoneme(symbol, found.get(at)) for at, symbol in enumerate(symbols)]


def _replace(phonemes: list[Phoneme], word: Word, symbols: Sequence[str]) -> None:
    given = [Phoneme(symbol, word) for symbol in symbols]
    if own := [at for at, each in enumerate(phonemes) if each.word == word]:
        phonemes[own[0] : own[-1] + 1] = given
        return
    earlier = (at + 1 for at, each in enumerate(phonemes) if each.word and each.word[:2] < word[:2])
    at = max(earlier, default=0)
    phonemes[at:at] = [Phoneme(" "), *given] if at else [*given, Phoneme(" ")]


def spread_words(words: Sequence[Word], symbols: Sequence[str]) -> list[Phoneme]:
    """Share the sounds among the words by their lengths, where they cannot be aligned."""
    owners = [word for word in words for _ in range(word.start, word.end)]
    sounds = [at for at, symbol in enumerate(symbols) if is_sound(symbol)] if owners else []
    found = {at: owners[rank * len(owners) // len(sounds)] for rank, at in enumerate(sounds)}
    return [Phoneme(symbol, found.get(at)) for at, symbol in enumerate(symbols)]


def time_words(timed: Iterable[TimedPhoneme]) -> tuple[TimedSpan, ...]:
    """A word lasts until the next one, unless a pause follows. A silent word has no span."""
    starts: dict[Word, float] = {}
    ends: dict[Word, float] = {}
    for word, start_s, end_s in timed:
        if word:
            starts.setdefault(word, round(start_s, 3))
            ends[word] = round(end_s, 3)
    for word, following in itertools.pairwise(starts):
        if starts[following] - ends[word] < _MIN_PAUSE_S:
            ends[word] = starts[following]
    return tuple(
        TimedSpan(start=word.start, end=word.end, start_s=starts[word], end_s=ends[word])
        for word in starts
    )
