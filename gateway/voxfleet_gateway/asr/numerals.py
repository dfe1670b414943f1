"""Numbers as words, from CLDR's spelling rules: for finding them in text, and writing them out."""

import contextlib
import functools
import re
import unicodedata
from collections.abc import Iterator

from unicode_rbnf import RbnfEngine
from unicode_rbnf.engine import FormatOptions, RbnfError

_SCALES = (1000, 2000, 3000, 5000, 10**4, 10**5, 10**6, 2 * 10**6, 5 * 10**6, 10**9, 2 * 10**9)
_LARGE = (10**8, *(count * 10**zeros for zeros in (12, 15) for count in (1, 2, 5)))
_SAMPLES = (*range(101), *range(200, 1000, 100), *_SCALES, *_LARGE, 101, 108, 180, 1100)
"""Between them, these have the words and stems that a language builds its numbers from."""
_INVISIBLE = re.compile("[\xad\u200b]")
_ACCENTS = re.compile("[\u0300-\u036f\u05b0-\u05bd\u064b-\u0655\u093c]")
"""With the optional marks of Hebrew, Arabic and Devanagari."""
_SYLLABLES = re.compile("[\u4e00-\u9fff\uac00-\ud7a3]{2}")
_SEPARATORS = re.compile(r"[\s,'’-]+")
_VARIANTS = {"zh": ("zh_Hant",), "yue": ("yue_Hans",), "sr": ("sr_Latn",), "fr": ("fr_CH",)}
_engine = functools.lru_cache(maxsize=8)(RbnfEngine.for_language)


@functools.cache
def languages() -> frozenset[str]:
    return frozenset(it for it in RbnfEngine.get_supported_languages() if "_" not in it)


def fold(text: str) -> str:
    """Without case, accents or compatibility forms, in which recognisers and writers differ."""
    bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", _INVISIBLE.sub("", text)).casefold())
    return unicodedata.normalize("NFC", bare)


@functools.lru_cache(maxsize=4096)
def spell(number: int, language: str) -> str:
    """As it is most often read. It stays in digits if the language has no rules."""
    is_year = 1100 <= number < 2100
    names = ["spellout-numbering-year"] * is_year + ["spellout-numbering"]
    for name in names if language in languages() else ():
        with contextlib.suppress(RbnfError):
            return _engine(language).format_number(number, ruleset_names=[name]).text
    return str(number)


class NumberWords:
    """A language's cardinals and ordinals, folded, in every gender and case that CLDR has."""

    def __init__(self, language: str) -> None:
        self.values: dict[str, int] = {}
        self.joiners: set[str] = set()
        """Such as "and", which are part of a number only between two others."""
        self._stems: dict[str, int] = {}
        """These occur only in compounds, as "vent" does in "ventuno"."""
        for number, spelt in _spellings(language):
            self._learn(number, spelt)
        self._parts = self._stems | self.values
        self._longest = max(map(len, self._parts))

    def read(self, word: str) -> list[int]:
        """The values of a word's parts, or none if it is no number."""
        if word in self.values:
            return [self.values[word]]
        reached: dict[int, tuple[int, ...]] = {0: ()}
        for start in range(min(len(word), 200)):
            if start in reached:
                for end in range(start + 1, min(len(word), start + self._longest) + 1):
                    if (part := word[start:end]) in self._parts:
                        reached.setdefault(end, (*reached[start], self._parts[part]))
                    elif start and end < len(word) and part in self.joiners:
                        reached.setdefault(end, reached[start])
        parts = reached[end := max(reached)]
        return list(parts) if len(parts) >= (2 if end == len(word) else 3) else []  # An ending.

    def _learn(self, number: int, spelt: str) -> None:
        words = [it for it in _SEPARATORS.split(spelt) if it]
        if len(words) == 1 and number <= 1000:
            self.values.setdefault(fold(words[0]), number)
        parts = [(fold(it), word) for word in words for it in _INVISIBLE.split(word) if it]
        scale = 10 ** (len(str(number)) - 1)
        if number == scale > 10 and _SYLLABLES.fullmatch(spelt) and spelt[0] in self.values:
            self.values.setdefault(spelt[1], scale)  # Han and Hangul join "one" to its scale.
        for at, (part, word) in enumerate(parts):
            if part in self.values or part in self.joiners:
                continue
            if 0 < at < len(parts) - 1 and number % scale:
                self.joiners.add(part)
            elif part == fold(word) or (at and number >= 100 and not number % scale):
                self.values[part] = scale
            else:
                self._stems.setdefault(part, scale)


def _spellings(language: str) -> Iterator[tuple[int, str]]:
    options = FormatOptions.PRESERVE_SOFT_HYPENS
    for engine in map(RbnfEngine.for_language, (language, *_VARIANTS.get(language, ()))):
        names = [
            name
            for name, rules in engine.rulesets.items()
            if name.startswith("spellout") and not rules.is_private and "year" not in name
        ]
        for number in _SAMPLES:
            for name in names:
                # Some rule sets stop early, or refer to formats that the library lacks.
                with contextlib.suppress(RbnfError, RecursionError):
                    spelt = engine.format_number(number, ruleset_names=[name], options=options).text
                    if not any(map(str.isdecimal, spelt)):
                        yield number, spelt
