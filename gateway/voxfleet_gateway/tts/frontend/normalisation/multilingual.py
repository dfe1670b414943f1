"""Normalisation for languages other than English and Chinese.

Every language gets its signs, and CLDR's names for units and currencies. Those with a `Grammar`
also get dates, times and ordinals. Plain whole numbers are left to the voice.
"""

import functools
from decimal import Decimal

import regex
from babel import Locale, localedata
from babel.dates import get_month_names
from babel.numbers import get_currency_name, get_decimal_symbol

from voxfleet_gateway.tts.frontend.aligned_text import AlignedText, Match, Rule, as_written
from voxfleet_gateway.tts.frontend.normalisation import numbers, signs, units
from voxfleet_gateway.tts.frontend.normalisation.grammars import GRAMMARS, Forms, Grammar
from voxfleet_gateway.tts.frontend.normalisation.numbers import (
    DASH,
    DAY,
    MONTH,
    YEAR,
    any_of,
    spell_out,
)
from voxfleet_gateway.tts.frontend.normalisation.numbers import unicode_rule as rule

_NEEDS_RULES = regex.compile(r"[\p{N}\p{Sm}^*➡]|\b[IVX]+(?:er?|ème)?\b| - ")
_START = r"(?<![\p{L}\d]|\d[.,:/])"
_END = r"(?![.,:/]?\d)"
_NUMBER = (
    r"(?:[1-9]\d{0,2}(?:[ '’]\d{3}(?!\d)){1,4}(?:[.,]\d{1,9})?|\d{1,12}+(?:[.,]\d{1,9}+){0,5}+)"
)
_ABBREVIATION_END = r"(?:\.(?=[,;)]| [^\p{Lu}]))?"
"""A full stop that cannot also be the end of a sentence."""
# Symbols that are words in some language, or that only English uses.
_NOT_UNITS = {"ha", "mi", "mo", "mos", "sec", "secs", "cal", "gal", "Pa", "Ah", "kt", "lm", "cc"}
# CLDR's names for these say which country's they are.
_CURRENCY_NAMES = units.table("""
    de:USD = Dollar, Dollar; de:GBP = Pfund, Pfund; fr:USD = dollar, dollars
    ru:USD = доллар, доллара, долларов; ru:RUB = рубль, рубля, рублей
    ru:GBP = фунт, фунта, фунтов; es:USD = dólar, dólares; pt:USD = dólar, dólares
    it:USD = dollaro, dollari
""")
_LOCAL_CURRENCY_SIGNS = {"руб": "RUB", "долл": "USD"}
_PESO_LANGUAGES = ("es",)


def read(text: AlignedText, language: str) -> None:
    if _NEEDS_RULES.search(text.masked):
        text.rewrite(_rules(language if localedata.exists(language) and language != "und" else ""))


@functools.cache
def _rules(language: str) -> list[Rule]:
    if not language:
        return signs.rules(language)
    amounts = _Amounts(language)
    if not amounts.grammar:
        return [*signs.rules(language), *amounts.rules()]
    calendar = _Calendar(amounts, amounts.grammar)
    return [*calendar.ranges(), *signs.rules(language), *calendar.rules(), *amounts.rules()]


@functools.cache
def _compiled(pattern: str) -> regex.Pattern[str]:
    return regex.compile(pattern, regex.V1)


def _form(forms: Forms, match: Match, group: int | str = 0) -> str:
    at = match.start(group)
    return next((it for cue, it in forms.items() if _compiled(cue).match(match.string, at)), "")


class _Amounts:
    """Money, measures, ranges, fractions, and numbers with separators."""

    def __init__(self, language: str) -> None:
        self.language, self.grammar = language, GRAMMARS.get(language)
        self._signs = signs.words_for(language)
        self._decimal_mark = get_decimal_symbol(language)
        self._scales = self.grammar.scales if self.grammar else {}
        known = {symbol: it for symbol, it in units.CLDR_UNITS.items() if symbol not in _NOT_UNITS}
        # The language's own symbols, such as "км" and "Std".
        local = {
            symbol.rstrip("."): it
            for it in known.values()
            if (symbol := units.cldr_name(it, 5, language, short=True))
            and (len(symbol) > 1 or not symbol.isascii())
            and symbol not in ("in", "г.", "с", "В", "м.", "a", *_NOT_UNITS)
        }
        self._units = (local if self.grammar else {}) | known
        self._currencies = {sign: it.code for sign, it in units.CURRENCIES.items()}
        self._currencies |= _LOCAL_CURRENCY_SIGNS

    def rules(self) -> list[Rule]:
        amount = rf"(?P<low>{_NUMBER})(?:{DASH}(?P=currency)?(?P<high>{_NUMBER}))?"
        scale = (
            rf"(?: ?(?P<scale>{any_of(self._scales) if self._scales else '(?!)'})(?!\p{{L}})\.??)?"
        )
        currency = rf"(?P<currency>{any_of(self._currencies)})"
        unit = any_of(self._units)
        periods = any_of([*self._units, *self._period_names()])
        end = rf"(?:/(?P<per>{periods}))?(?![\p{{L}}\d²³'’]|-\p{{L}})(?:(?<=\p{{L}}){_ABBREVIATION_END})?"
        return [
            rule(
                rf"(?=[\d+(]){numbers.PHONE}(?! ?(?:{unit}|{currency}))|{_START}0\d+-\d+",
                as_written,
            ),
            rule(rf"(?<!\p{{L}}|\d ?){currency} ?{amount}{scale}{end}", self._amount),
            rule(rf"{_START}{amount}{scale} ?(?:{currency}|(?P<unit>{unit})){end}", self._amount),
            rule(rf"{_START}{amount}{scale}(?<=\p{{L}}){end}(?P<currency>(?!))?", self._scaled),
            rule(
                rf"{_START}(?<!\d-)(?P<low>{_NUMBER}){DASH}(?P<high>{_NUMBER})(?![-.,:/]?\d)",
                self._range,
            ),
            rule(rf"(?:(?<=\d) ?)?(?:{numbers.FRACTION}|{numbers.FRACTION_SIGN})", self._fraction),
            rule(r"(?<=\d)/(?=\d)", lambda _: self._signs.slash or None),
            rule(rf"{_START}{_NUMBER}{_END}", self._separated),
        ]

    def _period_names(self) -> list[str]:
        periods = ("day", "week", "month", "year", "hour")
        return [
            name for it in periods if (name := units.cldr_name(f"duration-{it}", 1, self.language))
        ]

    def value(self, written: str) -> Decimal | None:
        """None if the separators could be read in two ways, or in none."""
        whole, mark, decimals = regex.match(r"(.*?)(?:([.,])(\d+))?$", written).groups("")  # type: ignore[union-attr]
        if len(decimals) == 3 and (mark in whole or (whole.isdigit() and whole != "0")):
            if mark in whole or mark != self._decimal_mark:
                whole, decimals = written, ""
            elif self.language == "es":  # Mexico's comma sets off thousands, and Spain's decimals.
                return None
        if not regex.fullmatch(r"\d+|[1-9]\d{0,2}(?:[ .,'’]\d{3}){1,4}", whole):
            return None
        return Decimal(regex.sub(r"\D", "", whole) + "." * bool(decimals) + decimals)

    def spell(self, written: str, gender: str = "", case: str = "") -> str:
        value = self.value(written)
        if not self.grammar or value is None:
            return written.replace(" ", "")
        whole, _, decimals = f"{value:f}".partition(".")
        if not decimals:
            ruleset = f"cardinal-{gender or 'masculine'}{case}" if gender or case else "numbering"
            return spell_out(self.language, int(whole), ruleset)
        if self.language == "ru" and len(decimals) <= 3:
            return self._russian_decimal(int(whole), decimals, case)
        is_number = self.language != "de" and len(decimals) == 2 and decimals[0] != "0"
        parts = [self.spell(it) for it in (whole, *([decimals] if is_number else decimals))]
        return " ".join([parts[0], self.grammar.decimal_mark, *parts[1:]])

    def _russian_decimal(self, whole: int, decimals: str, case: str) -> str:
        """As in "three wholes, five tenths"."""
        words = []
        for count, stem in (
            (whole, "цел"),
            (int(decimals), ("десят", "сот", "тысячн")[len(decimals) - 1]),
        ):
            ending = ("ой" if case else "ая") if count % 10 == 1 and count % 100 != 11 else "ых"
            words += [spell_out("ru", count, f"cardinal-feminine{case}"), stem + ending]
        return " ".join(words)

    def _agreeing(self, forms: str, count: Decimal) -> str:
        """Forms are listed as one, few and many, or as one and other."""
        index = {"one": 0, "many": -1}.get(Locale(self.language).plural_form(count), 1)
        return forms.split(", ")[index]

    def _name(self, match: Match, count: Decimal) -> str | None:
        parts = match.groupdict()
        if symbol := parts.get("unit"):
            return units.cldr_name(self._units[symbol], count, self.language)
        if not (sign := parts["currency"]):
            return ""
        code = self._currencies[sign]
        if sign == "$" and self.language in _PESO_LANGUAGES:
            return "$"
        if forms := _CURRENCY_NAMES.get(f"{self.language}:{code}"):
            return self._agreeing(forms, count)
        return get_currency_name(code, count, self.language)

    def _scaled(self, match: Match) -> str | None:
        """A lone letter is a scale only beside a currency."""
        is_abbreviated = (
            len(match["scale"]) > 1 and match["scale"] not in self._scales[match["scale"]]
        )
        return self._amount(match) if is_abbreviated else None

    def _amount(self, match: Match) -> str | None:
        ends = [end for end in (match["low"], match["high"]) if end]
        count = self.value(ends[-1]) or Decimal(5)
        case = self._case(match, is_range=len(ends) > 1)
        if case and count == int(count):
            # A noun in the genitive has the forms that follow two and five.
            count = Decimal(2 if count % 10 == 1 and count % 100 != 11 else 5)
        scale = self._agreeing(self._scales[match["scale"]], count) if match["scale"] else ""
        name = self._name(match, Decimal(5) if scale else count)
        if name is None or (len(ends) > 1 and not self._signs.to):
            return None
        noun = f"{scale} {name}".strip() if name else scale.removesuffix(" de")
        noun = regex.sub(r"\bde (?=[aeiou])", "d'", noun) if self.language == "fr" else noun
        is_feminine = self.grammar and _compiled(self.grammar.feminine_unit).match(noun)
        amount = self._joined(match, ends, "feminine" if is_feminine else "masculine")
        words = noun.format(amount) if "{}" in noun else f"{amount} {noun}"
        return words + self._rate(match["per"])

    def _rate(self, per: str | None) -> str:
        if not per:
            return ""
        name = units.cldr_name(self._units[per], 1, self.language) if per in self._units else per
        return f" {self.grammar.per(name or per)}" if self.grammar else f"/{name or per}"

    def _case(self, match: Match, is_range: bool) -> str:
        if not self.grammar:
            return ""
        return "-genitive" if is_range and self.grammar.cases else _form(self.grammar.cases, match)

    def _joined(self, match: Match, ends: list[str], gender: str) -> str:
        case = self._case(match, is_range=len(ends) > 1)
        words = f" {self._signs.to} ".join(self.spell(end, gender, case) for end in ends)
        # Russian cannot say "to" without "from".
        has_from = regex.search(r"(?ri)\b(?:от|со?) \W*$", match.string, endpos=match.start())
        return f"от {words}" if case and len(ends) > 1 and not has_from else words

    def _range(self, match: Match) -> str | None:
        low, high = self.value(match["low"]), self.value(match["high"])
        if low is None or high is None or not self._signs.to:
            return None
        is_score = _compiled(f"(?r){signs.SCORE_BEFORE}$").search(match.string, 0, match.start())
        if self.grammar and (is_score or high <= low < 100):
            return f"{self.spell(match['low'])} {self.grammar.score} {self.spell(match['high'])}"
        is_range = low < high or (low > 1000 and low % 100 < high < 100)
        return self._joined(match, [match["low"], match["high"]], "") if is_range else None

    def _fraction(self, match: Match) -> str | None:
        above, below = map(int, numbers.fraction_terms(match[0].strip()))
        if not self.grammar or not above < below <= 10:
            return None
        gender = "feminine" if self.language == "ru" else "masculine"
        words = f"{self.spell(str(above), gender)} {self.grammar.denominator(above, below)}"
        is_mixed = match.string[: match.start()][-1:].isdigit()
        return f" {self.grammar.conjunction} {words}" if is_mixed else words

    def _separated(self, match: Match) -> str | None:
        """A point before other than three digits is a version's or a section's."""
        is_plain = regex.fullmatch(r"\d+(?:\.\d\d?|\.\d{4,})?", match[0])
        if is_plain or self.value(match[0]) is None:
            return None
        return self.spell(match[0], case=self._case(match, is_range=False))


class _Calendar:
    """Dates, times, years and ordinals."""

    def __init__(self, amounts: _Amounts, grammar: Grammar) -> None:
        self._amounts, self._grammar, self._language = amounts, grammar, amounts.language
        self._months = dict(get_month_names("wide", locale=self._language))
        self._names = {
            short.lower(): name
            for month, name in self._months.items()
            for short in (
                name,
                name[:3],
                name[:4],
                get_month_names("abbreviated", locale=self._language)[month].rstrip("."),
            )
            if sum(it.startswith(short) for it in self._months.values()) <= 1
        }
        self._month = rf"(?P<name>(?i:{any_of(self._names)}))(?!\p{{L}})"
        self._day = rf"{_START}{DAY}{grammar.day_mark}"
        self._year_word = rf"(?: ?(?P<word>года\b|г\b){_ABBREVIATION_END})?" * bool(
            grammar.year_forms
        )

    def ranges(self) -> list[Rule]:
        """These dashes are read first, while both ends can be seen."""
        clock = r"\d\d?(?::\d\d|\.\d\d(?=[^.]*Uhr)| ?h(?: ?\d\d)?\b)"
        date = r"\d\d?\.\d\d?\.(?:\d{4})?"
        to = f" {signs.words_for(self._language).to} "
        return [
            rule(
                rf"{_START}{self._clock()}{DASH}{self._clock()}(?: ?(?:{self._grammar.hour_word})\b)?",
                self._hours,
            ),
            rule(rf"(?<=\b{clock}){DASH}(?=\d)|(?<=\b\d\d?){DASH}(?={clock}|\d\d? Uhr)", to),
            rule(
                rf"(?<={date}){DASH}(?={date})|(?<=\d\.? {self._month}){DASH}(?=\d\d?\.? {self._month})",
                to,
            ),
        ]

    def _clock(self) -> str:
        return r"(?P<hour>2[0-4]|[01]?\d):(?P<minute>[0-5]\d)(?![:\d])"

    def rules(self) -> list[Rule]:
        grammar, joint = self._grammar, f"(?:{self._grammar.date}| )"
        year = rf"{YEAR}{_END}{self._year_word}"
        last = rf"(?:(?P<joint>{DASH}| (?:und|bis|et|au|y|al|и) ){self._day.replace('<day>', '<last>')})?"
        hour_word = rf"(?: ?(?:{grammar.hour_word})\b)?"
        rulers = "|".join(grammar.ruler_names.split())
        return [
            rule(numbers.ISO_DATE, self._date),
            rule(rf"{_START}{DAY}(?P<mark>\. ?|[/-]){MONTH}(?P=mark){year}", self._date),
            rule(
                rf"{_START}(?=\d\d\D\d\d|\d+/){DAY}(?P<mark>[./]){MONTH}(?P=mark)(?P<year>\d\d){_END}",
                self._date,
            ),
            rule(
                rf"{self._day}{last}(?:{joint}|(?<=\.)){self._month}(?:\.?(?:{joint}| del ){year}|(?P<stop>\.)(?=,| \p{{Ll}}))?",
                self._date,
            ),
            rule(rf"{_START}{grammar.short_date}{_END}", self._date),
            rule(rf"{_START}(?:{grammar.ordinal_pattern})", self._ordinal),
            rule(
                rf"(?=[IVX])(?<=\b(?:{rulers}) )(?P<number>[IVX]{{1,6}})(?!\w){grammar.ruler_mark}",
                self._ruler,
            ),
            rule(
                rf"{_START}(?P<hour>\d{{1,3}}):(?P<minute>[0-5]\d):(?P<second>[0-5]\d){_END}{hour_word}",
                self._duration,
            ),
            rule(
                rf"{_START}(?<!{signs.SCORE_BEFORE}(?<!\b(?:um|à|las|в) ))(?:{self._clock()}|{grammar.time_pattern}){hour_word}",
                self._time,
            ),
            rule(rf"{_START}(\d{{1,6}}):(\d{{1,6}}){_END}", self._score),
            rule(rf"{_START}(?:{grammar.year_pattern})", self._years),
        ]

    def _year(self, written: str, form: str) -> str:
        if self._grammar.year_forms:
            return self._grammar.ordinal(int(written), form)
        ruleset = "numbering-year" if self._language == "de" else "numbering"
        return spell_out(self._language, int(written), ruleset)

    def _years(self, match: Match) -> str:
        form = _form(self._grammar.year_forms, match)
        years = [self._year(it, form) for it in match.captures("year")]
        joint = " — " if form else f" {signs.words_for(self._language).to} "
        if match.groupdict().get("word"):  # The Russian "г.", which takes the year's case.
            nouns = {"ый": "год", "ого": "года", "ым": "годом"}
            return f"{joint.join(years)} {nouns.get(form, 'году')}"
        return joint.join(years)

    def _date(self, match: Match) -> str:
        grammar, parts = self._grammar, match.groupdict()
        form = _form(grammar.day_forms, match)
        days = grammar.day(int(match["day"]), form)
        if last := parts.get("last"):
            is_dash = not match["joint"].strip().isalpha()
            days += (f" {grammar.day_range} " if is_dash else match["joint"]) + grammar.day(
                int(last), form
            )
        month = (
            self._names[match["name"].lower()]
            if parts.get("name")
            else self._months[int(match["month"])]
        )
        words = [days, month]
        if year := parts.get("year"):
            words.append(self._year(year, "ого") + " года" * bool(grammar.year_forms))
        return grammar.date.join(words)

    def _ordinal(self, match: Match) -> str | None:
        written = match["number"]
        number = int(written) if written.isdigit() else numbers.roman_value(written)
        form = _form(self._grammar.ordinal_forms, match)
        return None if number is None else self._grammar.ordinal(number, form)

    def _ruler(self, match: Match) -> str | None:
        number = numbers.roman_value(match["number"])
        return (
            self._grammar.ruler(number, _form(self._grammar.ruler_forms, match)) if number else None
        )

    def _clock_words(self, hour: str, minute: str | None, case: str) -> str:
        grammar, spell = self._grammar, self._amounts.spell
        hours = spell(hour, grammar.hour_gender, case)
        if not minute or minute == "00":
            words = grammar.full_hour.format(hours)
        else:
            zero = "ноль " * (self._language == "ru" and minute[0] == "0")
            words = grammar.time.format(hours, zero + spell(minute, case=case))
        return regex.sub(r"(?<=heure)s| horas", "", words) if int(hour) == 1 else words

    def _time(self, match: Match) -> str:
        return self._clock_words(match["hour"], match["minute"], _form(self._grammar.cases, match))

    def _hours(self, match: Match) -> str:
        case = "-genitive" * bool(self._grammar.cases)
        clocks = zip(match.captures("hour"), match.captures("minute"), strict=True)
        words = f" {signs.words_for(self._language).to} ".join(
            self._clock_words(*it, case) for it in clocks
        )
        return f"с {words}" if case and not _form(self._grammar.cases, match) else words

    def _duration(self, match: Match) -> str:
        """Hours, minutes and seconds, which is also a true reading of a time of day."""
        words = []
        for part in ("hour", "minute", "second"):
            name = (
                units.cldr_name(f"duration-{part}", count := int(match[part]), self._language) or ""
            )
            gender = (
                "feminine" if _compiled(self._grammar.feminine_unit).match(name) else "masculine"
            )
            words.append(f"{self._amounts.spell(str(count), gender)} {name}")
        if match[0].endswith("Uhr"):
            words[:2] = [self._clock_words(match["hour"], match["minute"], "")]
        return ", ".join(words)

    def _score(self, match: Match) -> str:
        return f" {self._grammar.score} ".join(map(self._amounts.spell, match.groups()))
