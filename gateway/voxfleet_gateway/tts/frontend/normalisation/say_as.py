"""SSML's `say-as`: reads a piece of text as the kind of thing that its author says it is."""

import datetime
from collections.abc import Callable

import regex
from babel import localedata
from babel.dates import format_skeleton
from unicode_rbnf import RbnfEngine

from voxfleet_gateway.tts.frontend.aligned_text import AlignedText
from voxfleet_gateway.tts.frontend.languages import primary_code
from voxfleet_gateway.tts.frontend.normalisation import numbers
from voxfleet_gateway.tts.frontend.normalisation.normaliser import normalise

MAX_CHARACTERS = 1000
_INTEGER = regex.compile(r"([-−+]?)([0-9]{1,3}(?:[,. ][0-9]{3}){1,4}|[0-9]{1,15})")
_ORDINAL = regex.compile(r"([0-9]{1,3}(?:,[0-9]{3})?|[0-9]{1,6})(?:\.|-?\p{L}{1,3})?")
_SKELETONS = {"dmy": "yMMMMd", "dm": "MMMMd", "my": "yMMMM", "m": "MMMM"}
_LEAP_YEAR = 2000


def say_as(text: str, interpret_as: str, format: str | None, language: str) -> str | None:
    """The words for `text`, or None if the kind is unsupported or the text is not of that kind."""
    text, kind, language = text.strip(), interpret_as.lower(), primary_code(language) or "en"
    if not 0 < len(text) <= MAX_CHARACTERS:
        return None
    if kind == "date":
        return _date(text, (format or "").lower(), language)
    if kind == "number" and format in ("ordinal", "digits", "telephone"):
        kind = format
    return _READERS[kind](text, language) if kind in _READERS else None


def _normalised(text: str, language: str) -> str:
    aligned = AlignedText.of(text)
    normalise(aligned, language)
    return aligned.text


def _spell(number: int, language: str) -> str:
    known = language in RbnfEngine.get_supported_languages()
    return numbers.spell_out(language, number, "numbering") if known else str(number)


def _character(character: str, language: str) -> str:
    if character.isdecimal():
        return _spell(int(character), language)
    return character.upper()


def _characters(text: str, language: str) -> str:
    """Without the commas, a voice would take "A" for the article."""
    return ", ".join(_character(each, language) for each in text if not each.isspace())


def _digits(text: str, language: str) -> str | None:
    if not any(map(str.isdecimal, text)):
        return None
    groups = regex.findall(r"[\p{L}\d]+", text)
    return ", ".join(" ".join(_character(each, language) for each in group) for group in groups)


def _telephone(text: str, language: str) -> str | None:
    return _digits(text, language)


def _cardinal(text: str, language: str) -> str | None:
    if value := numbers.roman_value(text):
        return _spell(value, language)
    if (match := _INTEGER.fullmatch(text)) and match[2].isdigit():
        return _normalised(f"{match[1]}1", language).removesuffix(
            _normalised("1", language)
        ) + _spell(int(match[2]), language)
    return _amount(text, language)


def _ordinal(text: str, language: str) -> str | None:
    match = _ORDINAL.fullmatch(text)
    value = int(match[1].replace(",", "")) if match else numbers.roman_value(text)
    return None if value is None else numbers.ordinal(language, value)


def _fraction(text: str, language: str) -> str | None:
    return _amount(regex.sub(r"(?<=\d)\+(?=\d)", " ", text), language)


def _amount(text: str, language: str) -> str | None:
    return _normalised(text, language) if any(map(str.isnumeric, text)) else None


def _date(text: str, order: str, language: str) -> str | None:
    """`order` names the fields as they are written, as in "dmy" or "yyyymmdd"."""
    fields = regex.findall("y+|m+|d+", order)
    values = regex.findall("[0-9]+", text)
    if len(values) == 1 and len(fields) > 1 and len(values[0]) == len("".join(fields)):
        digits = iter(values[0])
        values = ["".join(next(digits) for _ in field) for field in fields]
    if not fields or any(map(str.isalpha, text)):
        return _amount(text, language)
    if len(values) != len(fields) or max(map(len, values)) > 4:
        return None
    parts = {field[0]: int(value) for field, value in zip(fields, values, strict=True)}
    if parts.keys() == {"d"}:
        return numbers.ordinal(language, parts["d"])
    if parts.keys() == {"y"}:
        return _normalised(values[0], language)
    if parts.get("y", _LEAP_YEAR) < 100:
        parts["y"] = datetime.datetime.strptime(f"{parts['y']:02}", "%y").year
    try:
        date = datetime.date(parts.get("y", _LEAP_YEAR), parts.get("m", 1), parts.get("d", 1))
    except ValueError:
        return None
    skeleton = _SKELETONS.get("".join(sorted(parts)))
    if not skeleton or not localedata.exists(language):
        return None
    return _normalised(format_skeleton(skeleton, date, locale=language), language)


_READERS: dict[str, Callable[[str, str], str | None]] = {
    **dict.fromkeys(("characters", "spell-out", "verbatim"), _characters),
    **dict.fromkeys(("digits", "number_digit"), _digits),
    **dict.fromkeys(("cardinal", "number"), _cardinal),
    **dict.fromkeys(("unit", "currency", "time", "duration"), _amount),
    "ordinal": _ordinal,
    "fraction": _fraction,
    "telephone": _telephone,
    "address": _normalised,
}
