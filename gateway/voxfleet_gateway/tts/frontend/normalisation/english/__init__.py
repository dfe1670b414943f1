"""English text normalisation. Nothing with a meaning is left as a digit or a symbol."""

import unicodedata

import regex

from voxfleet_gateway.tts.frontend.aligned_text import SPAN_REST, SPAN_START, AlignedText, Match
from voxfleet_gateway.tts.frontend.normalisation import numbers, signs, units
from voxfleet_gateway.tts.frontend.normalisation.english import amounts, dates, names
from voxfleet_gateway.tts.frontend.normalisation.english.spelling import SPELL
from voxfleet_gateway.tts.frontend.normalisation.numbers import any_case, any_of, rule, unicode_rule

_SYMBOLS = units.table("""
    & = and; @ = at; % = percent; ‰ = per mille; § = section; §§ = sections; ¶ = paragraph
    © = copyright; ° = degrees; № = number; / ⁄ = slash; \\ = backslash; # = hash; ^ = caret
    ~ = tilde; ↑ = up; ↓ = down; ← = left arrow; ↔ ⇔ = to and from; ∑ = the sum of
    ∫ = the integral of; ∈ = in; ∉ = not in; ∝ = is proportional to; ≡ = is identical to
    ∂ = partial; ∆ = delta; ∴ = therefore; ∓ = minus or plus; ′ = prime; ¢ = cents; * = star
""") | {sign: it.unit.many for sign, it in units.CURRENCIES.items() if len(sign) == 1}
_ARROWS = units.table("→ = right arrow; ← = left arrow; ↑ = up arrow; ↓ = down arrow")
_WORD = rf"[A-Za-z\d{SPAN_START}{SPAN_REST}]"
_DIGIT = regex.compile(r"\p{N}")
_SYMBOL = regex.compile(r"[^A-Za-z ,.!?;'’\"“”()]|\.[a-z]")


def _symbol(match: Match) -> str:
    name = _SYMBOLS.get(match[0]) or unicodedata.name(match[0], match[0]).lower()
    return f" {name.removesuffix(' sign')} "


def _small_number(match: Match) -> str:
    return SPELL.number(unicodedata.normalize("NFKC", match[0]))


def _greek(match: Match) -> str:
    return unicodedata.name(match[0]).split()[-1].lower().replace("lamda", "lambda")


def _stars(match: Match) -> str:
    count, empty = len(match.captures("full")), len(match["empty"])
    return SPELL.whole(count) + f" out of {SPELL.whole(count + empty)}" * bool(empty) + " stars"


BEFORE_MARKUP = [
    # A rating. One star alone is a bullet.
    rule(
        r"(?=[★⭐]\ufe0f?[★⭐☆])(?<![★⭐☆\ufe0f])"
        r"(?P<full>[★⭐]\ufe0f?){1,5}(?P<empty>☆{0,4})(?![★⭐☆\ufe0f])",
        _stars,
    ),
]
_BEFORE_SIGNS = [
    rule(r"(?<=\b(?:UTC|GMT)|(?<![\w'’-])[nxy])[-–](?=\d\d?\b(?!-))", "minus"),
    rule(r"(?<=\b(?:Fig|Figure|Table|Exhibit|Listing|Equation)\.? \d+)-(?=\d)", "dash"),
    rule(rf"[→←↑↓](?<={any_case('press tap click hit the use')} .)", lambda m: _ARROWS[m[0]]),
    rule(
        r"(?<=\b(?:AB?|B|O))[-−–+](?=[ ,.;)]|$)"
        r"(?:(?<=(?:[Bb]lood|[Tt]ype [ABO]|AB).{0,40})|(?= blood| donor))",
        lambda m: " positive" if m[0] == "+" else " negative",
    ),
    rule(r"(?<=\b(?:an? |grade |of |or |and )[A-D])[-–](?=[,.;)]|$| (?!and|or|to))", " minus"),
    rule(r"(?<=\bA)[-–](?=Z\b)", "to"),
    rule(r"(?<=\b[A-G])[#♯](?!\w)", " sharp"),
    rule(r"#(?<!\w#)(?=\d+\b)", "number"),
]
_SIGNS = signs.rules("en", SPELL.number)
_NUMBERS = [
    *dates.DATE_RULES,
    *dates.TIME_RULES,
    *amounts.CODE_RULES,
    *amounts.RATE_RULES,
    *amounts.MONEY_RULES,
    *dates.DECADE_RULES,
    *amounts.MEASURE_RULES,
    *dates.YEAR_RULES,
    *amounts.JOINT_RULES,
    rule(numbers.NUMBER, lambda m: SPELL.bare_number(m[0])),
    rule(r"[⁰¹²³⁴-⁹]+", lambda m: f" footnote {_small_number(m)}"),
    rule(r"[₀-₉]+|[①-⑳]", _small_number),
]
_REMAINING_SYMBOLS = [
    unicode_rule(r"(?<![\p{Greek}\p{M}--\u034f])[α-ωΑ-ΡΣ-Ω](?![\p{Greek}\p{M}])", _greek),
    rule(r"(?<=[A-Za-z]{2}|^| )\.(?=[a-z]{2,4}\b)", " dot "),
    rule(rf"(?<={_WORD})\*(?={_WORD})", " times "),
    rule(r"[®™]", ""),
    # A tilde after a word is a flourish.
    unicode_rule(
        rf"(?![~^]++(?![\w/]))(?:{any_of(_SYMBOLS)}|[[\p{{Sm}}\p{{Sc}}]--[<>|=+\u2190-\u21ff\u25a0-\u25ff]])",
        _symbol,
    ),
]


def read(text: AlignedText) -> None:
    """Plain prose meets only the few rules for words."""
    has_digit, has_symbol = _DIGIT.search(text.masked), _SYMBOL.search(text.masked)
    names.read_addresses(text)
    if has_digit:
        text.masked = amounts.with_english_separators(text.masked)
        text.rewrite([*dates.RANGE_RULES, *amounts.BEFORE_SIGNS])
    text.rewrite([*dates.NAME_RULES, *names.ROMAN_RULES, *names.ABBREVIATION_RULES])
    if has_symbol:
        text.rewrite([*_BEFORE_SIGNS, *_SIGNS])
    text.rewrite(_NUMBERS if has_digit else amounts.RATE_RULES if has_symbol else [])
    text.rewrite(amounts.LONE_UNIT_RULES)
    if has_symbol:
        text.rewrite(_REMAINING_SYMBOLS)
