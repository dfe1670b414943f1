"""SSML's `say-as`: reads a piece of text as the kind of thing that its author says it is."""

import datetime
from collections.abc import Callable

import regex
from babel import localedata
from babel.dates import format_skeleton

from voxfleet_gateway.tts.frontend.aligned_text import AlignedText
from voxfleet_gateway.tts.frontend.languages import primary_code
from voxfleet_gateway.tts.frontend.normalisation import inline, numbers, signs
from voxfleet_gateway.tts.frontend.normalisation.normaliser import normalise
from voxfleet_gateway.tts.frontend.normalisation.units import table
from voxfleet_shared.text import roman_value

_MAX_CHARACTERS = 1000
_INTEGER = regex.compile(r"[-−]?[0-9]{1,15}")
_DECIMAL = regex.compile(r"[-−+]?[0-9]+\.[0-9]+")
_ORDINAL = regex.compile(r"([0-9]{1,3}(?:,[0-9]{3})?|[0-9]{1,6})(?:\.|-?\p{L}{1,3})?")
_SKELETONS = {"dmy": "yMMMMd", "dm": "MMMMd", "my": "yMMMM", "m": "MMMM"}
_TRUTHS = dict.fromkeys(["true", *"✅✓✔☑"], 0) | dict.fromkeys(["false", *"❌❎✗✘✖"], 1)
_YES_AND_NO = table("""
    en = yes no; de = ja nein; fr = oui non; es = sí no; it = sì no; pt = sim não; ru = да нет
    nl = ja nee; pl = tak nie; hi = हाँ नहीं; zh = 是 否; ja = はい いいえ
""")
_LEAP_YEAR = 2000
_ORDINALS = ("ordinal", "ordinal-masculine")


def say_as(text: str, interpret_as: str, format: str | None, language: str) -> str | None:
    """The words for `text`, or None if the kind is unsupported or the text is not of that kind."""
    text, kind, language = text.strip(), interpret_as.lower(), primary_code(language) or "en"
    if not 0 < len(text) <= _MAX_CHARACTERS:
        return None
    if read := {"date": _date, "time": _time}.get(kind):
        return read(text, (format or "").lower(), language)
    if kind == "number" and format in ("ordinal", "digits", "telephone"):
        kind = format
    return _READERS[kind](text, language) if kind in _READERS else None


def _normalised(text: str, language: str) -> str:
    aligned = AlignedText.of(text)
    normalise(aligned, language)
    return aligned.text


def _spell(number: int, language: str) -> str:
    return numbers.in_words(language, number, "numbering") or str(number)


def _character(character: str, language: str) -> str:
    if character.isdecimal():
        return _spell(int(character), language)
    return inline.mark_names(language).get(character) or character.upper()


def _characters(text: str, language: str) -> str:
    """Without the commas, a voice would take "A" for the article."""
    return ", ".join(_character(each, language) for each in text if not each.isspace())


def _digits(text: str, language: str) -> str | None:
    """The marks between groups become pauses, but a sign and a decimal point are read."""
    if not any(map(str.isdecimal, text)):
        return None
    if _DECIMAL.fullmatch(text) and language == "en":
        return " point ".join(_digits(part, language) or "" for part in text.split("."))
    groups = regex.findall(r"[\p{L}\d*#]+", text)
    spelled = (" ".join(_character(each, language) for each in group) for group in groups)
    return _sign(text, language) + ", ".join(spelled)


def _sign(text: str, language: str) -> str:
    words = signs.words_for(language)
    word = {"+": words.plus or "+", "-": words.minus, "−": words.minus}.get(text[0])
    return f"{word} " if word else ""


def _cardinal(text: str, language: str) -> str | None:
    """Not as a year or a code, whatever the number looks like."""
    if value := roman_value(text):
        return _spell(value, language)
    return (
        _spell(int(text.replace("−", "-")), language)
        if _INTEGER.fullmatch(text)
        else _amount(text, language)
    )


def _time(text: str, format: str, language: str) -> str | None:
    """Amazon's SSML writes a duration as 1'21", and the W3C's has the format "ms"."""
    match = regex.fullmatch(r"(\d{1,3})['′:](\d\d?)[\"″]?", text)
    if match and (format == "ms" or ":" not in text):
        text = f"{match[1]} min {int(match[2])} s"
    return _amount(text, language)


def _ordinal(text: str, language: str) -> str | None:
    match = _ORDINAL.fullmatch(text)
    value = int(match[1].replace(",", "")) if match else roman_value(text)
    return None if value is None else numbers.in_words(language, value, *_ORDINALS)


def _boolean(text: str, language: str) -> str | None:
    answers = _YES_AND_NO.get(language, _YES_AND_NO["en"]).split()
    index = _TRUTHS.get(text.rstrip("\ufe0f").lower())
    return None if index is None else answers[index]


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
        return numbers.in_words(language, parts["d"], *_ORDINALS)
    if parts.keys() == {"y"}:
        return numbers.in_words(language, parts["y"], "numbering-year") or values[0]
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
    **dict.fromkeys(("digits", "number_digit", "telephone"), _digits),
    **dict.fromkeys(("cardinal", "number"), _cardinal),
    **dict.fromkeys(("unit", "currency", "duration"), _amount),
    "boolean": _boolean,
    "ordinal": _ordinal,
    "fraction": _fraction,
    "address": _normalised,
}
