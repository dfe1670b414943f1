"""Money, measures, ranges, fractions and numbers with separators, in any language of CLDR's.

With no `Grammar`, the digits stay as they are and only the symbols become words.
"""

import functools
from decimal import Decimal

import regex
from babel import Locale
from babel.numbers import get_currency_name, get_decimal_symbol

from voxfleet_gateway.tts.frontend.aligned_text import Match, Rule, as_written
from voxfleet_gateway.tts.frontend.languages import STOP_WORDS
from voxfleet_gateway.tts.frontend.normalisation import numbers, signs, units
from voxfleet_gateway.tts.frontend.normalisation.multilingual.grammar import (
    END,
    NEVER,
    START,
    Grammar,
    compiled,
    form_at,
)
from voxfleet_gateway.tts.frontend.normalisation.numbers import DASH, any_case, any_of
from voxfleet_gateway.tts.frontend.normalisation.numbers import unicode_rule as rule

_NUMBER = (
    r"(?:[1-9]\d{0,2}(?:[ '’]\d{3}(?!\d)){1,4}(?:[.,]\d{1,9})?|\d{1,12}+(?:[.,]\d{1,9}+){0,5}+)"
)
_WHOLE = regex.compile(r"\d+|[1-9]\d{0,2}(?:[ .,'’]\d{3}){1,4}")
# The full stop of an abbreviation is taken only where it cannot also end the sentence.
_UNIT_END = r"(?![\p{L}\d²³'’]|-\p{L})(?:(?<=\p{L})\.(?=[,;)]| \P{Lu}))?"
_BEFORE_GERMAN_NOUN = rf"(?<=Tsd|Mio|Mrd)\.(?= (?!{any_case(*STOP_WORDS['de'], 'er')})\p{{Lu}})"
# Symbols that are also words, or that stand for other things too.
_NOT_UNITS = """
    ha mi mo mos sec secs cal gal Pa Ah kt lm cc in a m. J pi ch nd Mon. с В л. г. ми сл ans
"""
_LOCAL_CURRENCY_SIGNS = {"руб": "RUB", "долл": "USD"}
# CLDR's names for these also say which country's they are.
_CURRENCY_NAMES = units.table("""
    de:USD = Dollar, Dollar; de:GBP = Pfund, Pfund; fr:USD = dollar, dollars
    it:USD = dollaro, dollari; es:USD pt:USD = dólar, dólares; pt:BRL = real, reais
    ru:USD = доллар, доллара, долларов; ru:RUB = рубль, рубля, рублей
    ru:GBP = фунт, фунта, фунтов; hi:INR = रुपया, रुपये
""")
_MANY = Decimal(5)


class Amounts:
    def __init__(self, language: str, grammar: Grammar | None) -> None:
        self._language, self._grammar = language, grammar
        self._signs = signs.words_for(language)
        self._scales = grammar.scales if grammar else {}
        # The language's own symbols, such as "Std.".
        local = {
            units.cldr_name(unit, _MANY, language, short=True) or symbol: unit
            for symbol, unit in units.CLDR_UNITS.items()
            if grammar
        }
        self._units = {
            symbol.rstrip("."): unit
            for symbol, unit in (local | units.CLDR_UNITS).items()
            if symbol not in _NOT_UNITS.split()
        }
        self._currencies = {sign: it.code for sign, it in units.CURRENCIES.items()}
        self._currencies |= _LOCAL_CURRENCY_SIGNS

    def rules(self) -> list[Rule]:
        amount = rf"(?P<low>{_NUMBER})(?:{DASH}(?P=currency)?(?P<high>{_NUMBER})|,[-–]{{1,2}})?"
        scales = any_of(self._scales) if self._scales else NEVER
        scale = rf"(?: ?(?P<scale>{scales})(?!\p{{L}})(?:{_BEFORE_GERMAN_NOUN}|\.??))"
        currency, unit = f"(?P<currency>{any_of(self._currencies)})", any_of(self._units)
        end = rf"(?:/(?P<per>{unit}|\p{{L}}{{3,}}))?{_UNIT_END}"
        phone = rf"(?=[\d+(]){numbers.PHONE}(?! ?(?:{unit}|{currency}))|{START}0\d+-\d+"
        times = self._grammar.times if self._grammar else ""
        return [
            rule(phone, as_written),
            rule(rf"(?<!\p{{L}}|\d ?){currency} ?{amount}{scale}?{end}", self._amount),
            rule(rf"{START}{amount}{scale}? ?(?:{currency}|(?P<unit>{unit})){end}", self._amount),
            rule(
                rf"{START}{amount}{scale}(?<=\p{{L}}\.?){end}(?P<currency>{NEVER})?", self._scaled
            ),
            rule(
                rf"{START}(?<!\d-)(?P<low>{_NUMBER}){DASH}(?P<high>{_NUMBER})(?!-\d){END}",
                self._range,
            ),
            rule(rf"(?:(?<=\d) ?)?(?:{numbers.FRACTION}|{numbers.FRACTION_SIGN})", self._fraction),
            rule(r"(?<=\d)/(?=\d)", lambda _: self._signs.slash or None),
            rule(r"(?<=\b\d+ ?)x(?= \p{L}{2})", lambda _: times or None),
            rule(rf"{START}{_NUMBER}{END}", self._separated),
        ]

    def _value(self, written: str) -> Decimal | None:
        """None if the separators could be read in two ways, or in none."""
        at = max(written.rfind("."), written.rfind(","))
        whole, decimals = (written[:at], written[at + 1 :]) if at > 0 else (written, "")
        if len(decimals) == 3 and (written[at] in whole or (whole.isdigit() and whole != "0")):
            if written[at] in whole or written[at] != get_decimal_symbol(self._language):
                whole, decimals = written, ""
            elif self._language == "es":  # Mexico's comma sets off thousands, and Spain's decimals.
                return None
        if not _WHOLE.fullmatch(whole):
            return None
        return Decimal(regex.sub(r"\D", "", whole) + "." * bool(decimals) + decimals)

    def _spell(self, written: str, gender: str = "", case: str = "") -> str:
        value = self._value(written)
        if not self._grammar or value is None:
            return written.replace(" ", "")
        whole, _, decimals = f"{value:f}".partition(".")
        if decimals:
            return self._grammar.decimal(int(whole), decimals, case)
        return self._grammar.cardinal(int(whole), gender, case)

    def _agreeing(self, forms: str, count: Decimal) -> str:
        """Forms are listed as one, few and many, or as one and other."""
        index = {"one": 0, "many": -1}.get(Locale(self._language).plural_form(count), 1)
        return forms.split(", ")[index]

    def _name(self, match: Match, count: Decimal) -> str:
        if symbol := match.groupdict().get("unit"):
            return units.cldr_name(self._units[symbol], count, self._language) or symbol
        sign = match["currency"]
        if not sign or (sign == "$" and self._language == "es"):  # Dollars or pesos.
            return sign or ""
        code = self._currencies[sign]
        if forms := _CURRENCY_NAMES.get(f"{self._language}:{code}"):
            return self._agreeing(forms, count)
        return get_currency_name(code, count, self._language)

    def _noun(self, match: Match, count: Decimal) -> str:
        if not (self._grammar and match["scale"]):
            return self._name(match, count)
        scale, name = self._agreeing(self._scales[match["scale"]], count), self._name(match, _MANY)
        return self._grammar.scaled(scale, name) if name else scale

    def _scaled(self, match: Match) -> str | None:
        """Only an abbreviation needs reading, and a lone letter may be something else."""
        scale = match["scale"]
        is_short = len(scale) > 1 and scale not in self._scales[scale].split(", ")
        return self._amount(match) if is_short else None

    def _amount(self, match: Match) -> str | None:
        if match["high"] and not self._signs.to:
            return None
        count = self._value(match["high"] or match["low"]) or _MANY
        if grammar := self._grammar:
            name = functools.partial(self._noun, match)
            noun = grammar.counted(name, count, self._case(match))
            words = (
                self._price(match, count) or f"{self._joined(match, grammar.gender(noun))} {noun}"
            )
        else:
            noun, amount = self._noun(match, count), self._joined(match)
            words = noun.replace("{}", amount) if "{}" in noun else f"{amount} {noun}"
        if not (per := match["per"]):
            return words
        per = (
            units.cldr_name(self._units[per], 1, self._language) or per
            if per in self._units
            else per
        )
        return f"{words} {grammar.per(per)}" if grammar else f"{words}/{per}"

    def _price(self, match: Match, count: Decimal) -> str | None:
        grammar, (whole, cents) = self._grammar, divmod(count * 100, 100)
        is_price = match["currency"] and not (match["scale"] or match["high"])
        if not (grammar and grammar.price and is_price and whole and count.as_tuple()[2] == -2):
            return None
        name = self._name(match, Decimal(int(whole)))
        words = f"{grammar.cardinal(int(whole), grammar.gender(name))} {name}"
        return grammar.price.format(words, grammar.cardinal(int(cents))) if cents else words

    def _case(self, match: Match) -> str:
        if not self._grammar:
            return ""
        is_range = match.groupdict().get("high")
        return self._grammar.range_case if is_range else form_at(self._grammar.cases, match)

    def _joined(self, match: Match, gender: str = "") -> str:
        ends = (
            self._spell(it, gender, self._case(match)) for it in match.group("low", "high") if it
        )
        words = f" {self._signs.to} ".join(ends)
        if not (self._grammar and match["high"]):
            return words
        return self._grammar.range_start(match.string[: match.start()], False) + words

    def _range(self, match: Match) -> str | None:
        low, high = self._value(match["low"]), self._value(match["high"])
        if low is None or high is None or not self._signs.to:
            return None
        is_score = compiled(f"(?r){signs.SCORE_BEFORE}$").search(match.string, 0, match.start())
        if self._grammar and (is_score or high <= low < 100):
            return f" {self._grammar.score} ".join(map(self._spell, match.group("low", "high")))
        is_range = low < high or (low > 1000 and low % 100 < high < 100)
        return self._joined(match) if is_range else None

    def _fraction(self, match: Match) -> str | None:
        above, below = map(int, numbers.fraction_terms(match[0].strip()))
        if not (grammar := self._grammar) or not above < below <= 10:
            return None
        count = grammar.cardinal(above, grammar.fraction_gender)
        is_mixed = match.string[: match.start()][-1:].isdigit()
        return (
            f" {grammar.conjunction} " * is_mixed + f"{count} {grammar.denominator(above, below)}"
        )

    def _separated(self, match: Match) -> str | None:
        """A point before other than three digits is a version's or a section's."""
        is_plain = regex.fullmatch(r"\d+(?:\.\d\d?|\.\d{4,})?", match[0])
        if is_plain or self._value(match[0]) is None:
            return None
        return self._spell(match[0], case=self._case(match))
