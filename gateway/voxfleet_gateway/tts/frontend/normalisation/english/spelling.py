"""English number words, and the patterns that several kinds of rule share."""

from voxfleet_gateway.tts.frontend.aligned_text import SPAN_START
from voxfleet_gateway.tts.frontend.normalisation import numbers
from voxfleet_gateway.tts.frontend.normalisation.numbers import any_case
from voxfleet_gateway.tts.frontend.normalisation.units import Unit

_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
SPELL = numbers.NumberSpeller("en", _DIGITS, point="point", space=" ")

DOT = rf"(?:\.(?![^\w{SPAN_START}]*$))?"
"""The full stop of an abbreviation, unless it also ends the sentence."""
MEASURES = any_case("""
    tokens bytes bits pixels samples words characters lines pages rows items steps points votes
    times years days hours minutes seconds miles meters metres feet pounds dollars euros calories
""")
_NOT_PLURALS = """
    was has its does always perhaps sometimes towards afterwards says seems looks feels means
    marks brings begins starts ends expires works gets remains comes goes
"""
PLURAL = rf"(?!{any_case(_NOT_PLURALS)})(?:[a-z]{{2,}}[^\Wsui]s|people|(?:wo)?men|children)\b"
COUNTING = rf" (?:(?:more|other|new) )?{PLURAL}"


def year(written: str | int) -> str:
    return SPELL.whole(written, "numbering-year").replace("oh-", "oh ")


def ordinal(written: str | int) -> str:
    return SPELL.whole(str(written).replace(",", ""), "ordinal")


def two_digits(written: str) -> str:
    return f"oh {SPELL.whole(written)}" if written.startswith("0") else SPELL.whole(written)


def counted(written: str, unit: Unit) -> str:
    return f"{SPELL.number(written)} {unit.one if written == '1' else unit.many}"


def plural(words: str) -> str:
    return words[:-1] + "ies" if words.endswith("y") else words + "e" * words.endswith("x") + "s"
