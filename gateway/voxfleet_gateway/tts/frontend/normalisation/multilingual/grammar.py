"""What a language must tell the shared rules for them to read its dates, times and ordinals.

A number's *form* is its case and gender, in whatever terms the language's own methods take.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from decimal import Decimal

import regex

from voxfleet_gateway.tts.frontend.aligned_text import Match
from voxfleet_gateway.tts.frontend.normalisation.numbers import any_case, spell_out

Forms = tuple[tuple[str, str], ...]
"""Patterns that are tried in order at the start of a number, each with the form it calls for."""

START = r"(?<![\p{L}\d]|\d[.,:/])"
END = r"(?![.,:/]?\d)"
NEVER = "(?!)"

compiled = functools.cache(functools.partial(regex.compile, flags=regex.V1))


def form_at(forms: Forms, match: Match, group: int | str = 0) -> str:
    at = match.start(group)
    return next((form for cue, form in forms if compiled(cue).match(match.string, at)), "")


def after(words: str, between: str = " ") -> str:
    return f"(?<={any_case(words)}{between})"


class Grammar(ABC):
    language: str

    ordinal_pattern: str
    """Has the group `number`, in digits or Roman numerals."""
    ordinal_forms: Forms
    rulers: str
    """The names that take a regnal number, as patterns."""
    ruler_forms: Forms
    ruler_mark = ""

    day_forms: Forms = ()
    day_mark: str
    """What follows a day's digits."""
    day_range: str
    date_joint = " "
    short_date: str
    """A day and a month in digits, where nothing else is likely."""
    year_pattern = NEVER
    """Years with no month, where they are not read as other numbers are."""
    year_forms: Forms = ()
    year_word = ""
    """What may follow a date's year, and is part of its reading."""
    time_pattern = NEVER
    """Times that are not written "14:30". Has the groups `hour` and `minute`."""
    hour_word: str

    cases: Forms = ()
    """Of cardinals. A form is the end of the name of one of CLDR's rule sets."""
    range_case = ""
    feminine_unit: str
    scales: Mapping[str, str]
    """Words for thousands and more, by their abbreviations. Commas part the plural forms."""
    decimal_mark: str
    price: str | None = "{} {}"
    """Joins an amount of money to its hundredths. None if they are read as decimals."""
    score: str
    conjunction: str
    fraction_gender = "masculine"
    times = ""
    """The x of "2 x a day"."""
    per_word: str

    @abstractmethod
    def ordinal(self, number: int, form: str) -> str: ...

    @abstractmethod
    def clock(self, hour: int, minute: int, case: str) -> str: ...

    @abstractmethod
    def denominator(self, above: int, below: int) -> str: ...

    def day(self, number: int, form: str) -> str:
        return self.ordinal(number, form)

    def ruler(self, number: int, form: str) -> str:
        return self.ordinal(number, form)

    def century(self, form: str) -> str:
        """The noun for the group `word` of `ordinal_pattern`, if that has one."""
        return ""

    def cardinal(self, number: int, gender: str = "", case: str = "") -> str:
        ruleset = f"cardinal-{gender or 'masculine'}{case}" if gender or case else "numbering"
        return spell_out(self.language, number, ruleset)

    def decimal(self, whole: int, decimals: str, case: str) -> str:
        """Two decimals are read as one number."""
        groups = [decimals] if len(decimals) == 2 and decimals[0] != "0" else list(decimals)
        digits = " ".join(self.cardinal(int(group)) for group in groups)
        return f"{self.cardinal(whole)} {self.decimal_mark} {digits}"

    def year_of_date(self, year: int) -> str:
        return self.cardinal(year)

    def years(self, years: list[int], form: str, has_word: bool) -> str:
        return f" {self.day_range} ".join(map(self.year_of_date, years))

    def gender(self, noun: str) -> str:
        return "feminine" if compiled(self.feminine_unit).match(noun) else "masculine"

    def counted(self, name: Callable[[Decimal], str], count: Decimal, case: str) -> str:
        """The form of a noun after a number. `name` gives those of the nominative."""
        return name(count)

    def scaled(self, scale: str, name: str) -> str:
        return f"{scale} {name}"

    def per(self, unit: str) -> str:
        return f"{self.per_word} {unit}"

    def range_start(self, before: str, is_time: bool) -> str:
        """A word that a range needs, unless the text before it has one."""
        return ""
