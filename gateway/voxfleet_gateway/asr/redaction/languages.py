"""Which language a text is read in, and whether redaction has the words for it."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from voxfleet_gateway.asr import numerals
from voxfleet_gateway.asr.redaction import vocabulary
from voxfleet_gateway.asr.redaction.tokens import known_scripts
from voxfleet_shared.formats import RedactionKind
from voxfleet_shared.language_id import common_identifier
from voxfleet_shared.text import scripts_of

_LATIN = "Latin"
_MAX_NAMED_LANGUAGES = 4
_MIN_IDENTIFIED_BYTES, _CERTAIN = 20, 0.99


class Reading(NamedTuple):
    language: str
    lacking: str = ""
    """What redaction lacks, if the text must be masked whole."""


def supported_languages(kinds: Collection[RedactionKind]) -> frozenset[str]:
    known = numerals.languages()
    return known & vocabulary.LANGUAGES if RedactionKind.EMAIL in kinds else known


def choose_reading(text: str, stated: str, earlier: str, supported: Collection[str]) -> Reading:
    """A model may state no language, or write another than it states, such as Urdu for Hindi."""
    if stated and stated not in supported:
        return Reading(stated, f"the language '{stated}'")
    [(script, _)] = scripts_of(text).most_common(1) or [(_LATIN, 0)]
    is_short = len(text.encode()) < _MIN_IDENTIFIED_BYTES
    expected = stated or (earlier if is_short else "")
    if script == _LATIN and (stated or is_short):
        return Reading(expected)
    if expected in supported and script in known_scripts(expected):
        return Reading(expected)
    guess, probability = common_identifier().classify(text)
    if script == _LATIN:  # Here a guess is too often wrong to mask everything for.
        is_lacking = guess not in supported and probability >= _CERTAIN
        return Reading(guess, f"the language '{guess}'" * is_lacking)
    is_known = guess in supported and script in known_scripts(guess)
    return Reading(guess, "" if is_known else f"a language in the {script} script")


def lexicon_languages(heard: Iterable[str], named: Sequence[str]) -> tuple[str, ...]:
    codes = dict.fromkeys([*heard, *named[:_MAX_NAMED_LANGUAGES], "en"])
    return tuple(it for it in codes if it in numerals.languages())
