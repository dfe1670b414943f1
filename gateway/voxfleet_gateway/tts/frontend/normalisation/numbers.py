"""Patterns for written numbers, and spelling them out by CLDR's rules."""

import contextlib
import functools
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

import regex
from unicode_rbnf import RbnfEngine
from unicode_rbnf.engine import RbnfError

from voxfleet_gateway.tts.frontend.aligned_text import Rule
from voxfleet_gateway.tts.frontend.normalisation.units import CURRENCIES, SYMBOLS

_MAX_BARE_DIGITS = 9
"""More digits than this, with no separators or unit, are an identifier."""
_MAX_DIGITS = 15
_languages = functools.cache(RbnfEngine.get_supported_languages)
_engine = functools.cache(RbnfEngine.for_language)

# In ASCII mode a word ends at a Han character, and other scripts' digits are left alone.
rule = functools.partial(Rule, flags=regex.ASCII)
unicode_rule = functools.partial(Rule, flags=regex.V1)


def any_of(words: Iterable[str]) -> str:
    return "(?:" + "|".join(map(re.escape, sorted(words, key=len, reverse=True))) + ")"


def any_case(*words: str) -> str:
    """Matches any of the words, which are set apart by white space, as a whole word."""
    return rf"\b(?i:{any_of(' '.join(words).split())})\b"


def is_identifier(written: str) -> bool:
    return written.isdigit() and len(written) > _MAX_BARE_DIGITS


_SPACED = r"(?=\d+(?: \d{3})* 0\d\d(?!\d)|(?<!\d )\d\d?(?: \d{3}){2})[1-9]\d{0,2}(?: \d{3})+"
"""Thousands set apart by spaces, where they are unlikely to be a list of numbers."""
_LAKHS = r"(?<!,)[1-9]\d?(?:,\d\d){1,3},\d{3}"
NUMBER = (
    rf"(?:(?<!\d)(?:(?:[1-9]\d{{0,2}}(?:,\d{{3}})+|{_LAKHS}|{_SPACED})(?!\d)|\d++)(?:\.\d++)?"
    r"|(?<![\w.,)\]!?\"'”])\.\d++)"
)
DASH = r"(?: - |-| ?[–—~] ?)"
AMOUNT = rf"(?P<low>{NUMBER})(?:{DASH}(?P<high>{NUMBER}))?"
CURRENCY = rf"(?P<currency>(?:\b|(?![A-Z])){any_of(CURRENCIES)})"
MONEY = CURRENCY + rf" ?(?P<low>{NUMBER})(?:{DASH}(?P=currency)?(?P<high>{NUMBER}))?"
UNIT = rf"(?P<unit>{any_of(SYMBOLS)})(?![A-Za-z²³])"
MONTH = r"(?P<month>1[0-2]|0?[1-9])"
DAY = r"(?P<day>3[01]|[12]\d|0?[1-9])"
YEAR = r"(?P<year>[12]\d{3})"
ISO_DATE = rf"\b{YEAR}(?P<mark>[-/.]){MONTH}(?P=mark){DAY}(?!\.?\d)"
CLOCK = (
    r"(?<!\d:?)(?P<hour>2[0-4]|[01]?\d)[:：](?P<minute>[0-5]\d)"
    r"(?:[:：](?P<second>[0-5]\d))?(?!:?\d)"
)
FRACTION = r"(?<![\d/.])(?P<above>[1-9]\d{0,2})/(?P<below>[1-9]\d{0,2})(?![/.]?\d)"
FRACTION_SIGN = "[¼-¾⅐-⅞]"
VERSION = r"(?<!\d)\d++(?:\.\d++){2,}"
PHONE = (
    r"(?<![\w.])(?:"
    r"\+\d{1,3}(?=(?:[ ().-]{0,2}\d){7})(?:[ -]?(?:\(\d{1,4}\)|\d++)){1,6}"
    r"|(?:1[ -])?\(\d{2,4}\) ?\d{3,4}[ -]?\d{4}"
    r"|(?:1[ .-])?\d{3}[ .-]\d{3}[ .-]\d{4}"
    r"|1[3-9]\d \d{4} \d{4}"
    r"|(?<!\d )0\d{2,4}[ -]\d{3,4}[ -]?\d{3,4}"
    r"|\d{4}(?: \d{4}){3}"  # A card's number is read in the same way.
    r"|\d++(?:-\d++){2,}"
    r"|\d{5}-\d{4}"  # And so is a postal code.
    r"|\d{3}-(?![1-9]\d00)\d{4}"  # A round number after the dash makes it a range.
    r")(?!\d)"
)


@dataclass(frozen=True)
class NumberSpeller:
    language: str
    digit_names: tuple[str, ...]
    point: str
    space: str

    def digits(self, digits: str) -> str:
        return self.space.join(self.digit_names[int(digit)] for digit in digits)

    def whole(self, number: int | str, ruleset: str = "cardinal") -> str:
        return spell_out(self.language, int(number), ruleset)

    def number(self, written: str) -> str:
        """Spell a match of `NUMBER`. One with leading zeros or too many digits is read by digit."""
        whole, _, decimals = re.sub("[, ]", "", written).partition(".")
        one_by_one = not whole or whole.startswith("0") or len(whole) > _MAX_DIGITS
        words = [self.digits(whole) if one_by_one else self.whole(whole)]
        if decimals:
            words += [self.point, self.digits(decimals)]
        return self.space.join(words).strip()

    def bare_number(self, written: str) -> str:
        return self.digits(written) if is_identifier(written) else self.number(written)

    def version(self, written: str) -> str:
        point = self.space + self.point + self.space
        return point.join(map(self.bare_number, written.split(".")))

    def groups(self, written: str) -> list[str]:
        """Spell each group of a phone number, digit by digit."""
        return [self.digits(group) for group in re.findall("[0-9]+", written)]


@functools.lru_cache(maxsize=4096)
def spell_out(language: str, number: int, ruleset: str) -> str:
    return _engine(language).format_number(number, ruleset_names=[f"spellout-{ruleset}"]).text


def in_words(language: str, number: int, *rulesets: str) -> str | None:
    """By the first of the rule sets that CLDR has for the language and the number."""
    for ruleset in rulesets if language in _languages() else ():
        with contextlib.suppress(RbnfError):
            return spell_out(language, number, ruleset)
    return None


def fraction_terms(written: str) -> tuple[str, str]:
    """The numerator and denominator of "3/4" or "¾"."""
    above, below = re.split("[/⁄]", unicodedata.normalize("NFKC", written))
    return above, below
