"""Normalisation for languages other than English and Chinese.

Every language gets its signs, and CLDR's names for units and currencies. Those with a `Grammar`
also get dates, times and ordinals. Plain whole numbers are left to the voice.
"""

import functools

import regex
from babel import localedata

from voxfleet_gateway.tts.frontend.aligned_text import AlignedText, Rule
from voxfleet_gateway.tts.frontend.normalisation import signs
from voxfleet_gateway.tts.frontend.normalisation.multilingual.amounts import Amounts
from voxfleet_gateway.tts.frontend.normalisation.multilingual.dates import Dates
from voxfleet_gateway.tts.frontend.normalisation.multilingual.german import German
from voxfleet_gateway.tts.frontend.normalisation.multilingual.romance import French, Spanish
from voxfleet_gateway.tts.frontend.normalisation.multilingual.russian import Russian

_GRAMMARS = {grammar.language: grammar for grammar in (German(), French(), Spanish(), Russian())}
_NEEDS_RULES = regex.compile(r"[\p{N}\p{Sm}^*➡]|\b[IVX]+(?:er?|ème)?\b| - ")
_ORDINAL_AS_DEGREE = regex.compile(
    r"(?<=\b\d\d?)°(?= (?!sott|sopr|bajo|sobre|abaixo|acima|centi|centí|celsius|negativ|para|nel"
    r"|gra|lat|lon|nor|sud|sul|sur|est|oest|ovest|lest|hoy|hoje|oggi|dur|con|com)\p{Ll}{4,}+(?!['’]))"
)
"""Keyboards have a degree sign, so it stands for the ordinal's in "2° piano"."""


def read(text: AlignedText, language: str) -> None:
    if language in ("es", "it", "pt"):
        for sign in _ORDINAL_AS_DEGREE.finditer(text.masked):
            text.replace_character(sign.start(), "º")
    if _NEEDS_RULES.search(text.masked):
        text.rewrite(_rules(language if localedata.exists(language) else ""))


@functools.cache
def _rules(language: str) -> list[Rule]:
    """Built on first use, as a server meets few languages."""
    if not language:
        return signs.rules(language)
    grammar = _GRAMMARS.get(language)
    amounts = Amounts(language, grammar)
    if not grammar:
        return [*signs.rules(language), *amounts.rules()]
    dates = Dates(grammar)
    return [*dates.range_rules(), *signs.rules(language), *dates.rules(), *amounts.rules()]
