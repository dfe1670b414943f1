"""English text normalisation: numbers, amounts, dates, times and abbreviations."""

import regex
from babel.dates import get_day_names, get_month_names

from voxfleet_gateway.tts.frontend.aligned_text import Match, as_written
from voxfleet_gateway.tts.frontend.languages import STOP_WORDS
from voxfleet_gateway.tts.frontend.normalisation import numbers
from voxfleet_gateway.tts.frontend.normalisation.numbers import DASH, DAY, MONTH, YEAR, any_of, rule
from voxfleet_gateway.tts.frontend.normalisation.units import CURRENCIES, UNITS, Unit

_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_SPELL = numbers.NumberSpeller("en", _DIGITS, point="point", space=" ")

_MONTHS = dict(get_month_names(locale="en"))
_MONTH_NAMES = {short: name for name in _MONTHS.values() for short in (name, name[:3])}
_MONTH_NAMES["Sept"] = "September"
_SCALES = {
    **{name: name for name in ("thousand", "million", "billion", "trillion")},
    **dict.fromkeys(("k", "K"), "thousand"),
    **dict.fromkeys(("m", "M", "mn"), "million"),
    **dict.fromkeys(("b", "B", "bn"), "billion"),
    **dict.fromkeys(("T", "tn"), "trillion"),
}
_PARTS = {"2": ("half", "halves"), "4": ("quarter", "quarters")}
_DENOMINATORS = {*range(2, 11), 16, 32, 100}
_FRACTION_SIGNS = {"¼": "1/4", "½": "1/2", "¾": "3/4"}
_SAYINGS = ("9/11", "24/7", "50/50")
_TITLES = {
    "Mr": "Mister",
    "Mrs": "Missus",
    "Ms": "Miz",
    "Dr": "Doctor",
    "Prof": "Professor",
    "Rev": "Reverend",
    "Capt": "Captain",
    "Lt": "Lieutenant",
    "Sgt": "Sergeant",
    "Gov": "Governor",
    "Sen": "Senator",
    "St": "Saint",
    "Mt": "Mount",
}
_STREETS = {"St": "Street", "Dr": "Drive", "Ave": "Avenue", "Rd": "Road", "Blvd": "Boulevard"}
_LABELS = {"no": "number", "fig": "figure", "vol": "volume", "p": "page", "pp": "pages"}
_ABBREVIATIONS = {
    "e.g": "for example",
    "i.e": "that is",
    "etc": "et cetera",
    "vs": "versus",
    "approx": "approximately",
    "dept": "department",
    "jr": "Junior",
    "ltd": "Limited",
}

# Context words that disambiguate a number or an abbreviation.
_MEASURES = """
    tokens bytes bits pixels samples words characters lines pages rows items steps points votes
    times years days hours minutes seconds miles meters metres feet pounds dollars euros calories
"""
_NOT_PLURALS = """
    was has its does always perhaps sometimes towards afterwards says seems looks feels means
    marks brings begins starts ends expires works gets remains comes goes
"""
_DIALLING_WORDS = "call calling called dial dialing dialed text phone telephone tel fax mobile"
_CODE_WORDS = "code pin zip zipcode postcode passcode password otp cvv id ext extension"
_NUMBERED_THINGS = "phone account card order serial tracking confirmation reference ticket my your"
_TIMING_WORDS = """
    wait waited sleep pause hold rest take takes took lasts every after within about around under
    over timeout delay latency duration interval time ttl
"""
_ADDRESSING_WORDS = "call ask see tell meet visit contact email phone text dear hi hello thanks"


def _any_case(*words: str) -> str:
    return rf"\b(?i:{any_of(' '.join(words).split())})\b"


_DOT = r"(?:\.(?!\W*$))?"
"""The full stop of an abbreviation, unless it also ends the sentence."""
_NAMED_MONTH = rf"\b(?P<name>{any_of(_MONTH_NAMES)})\b{_DOT}"
_NTH_DAY = rf"{DAY}(?:st|nd|rd|th)?\b(?![:.,]\d|%)"
_DAYS = rf"{_NTH_DAY}(?:{DASH}(?P<last>3[01]|[12]?\d)(?:st|nd|rd|th)?\b)?"
_HALF_DAY = rf" ?(?P<half>[AaPp])(?:[Mm]\b|\.[Mm]\b{_DOT})"
_SCALE = rf"(?:(?: (?=[a-z]{{2}}))?(?P<scale>{any_of(_SCALES)})\b)?"
_MIXED = r"(?:\b(?P<whole>\d{1,3}) ?)?"
_BEFORE_YEAR = r"(?i:\b(?:in|since|from|until|by|year|of|circa|between|before|after|AD) )"
_BEFORE_DECADE = r"(?i:\b(?:the|my|your|his|her|our|their|early|mid|late|and)[ -])"
_ARTICLE = regex.compile(r"(?r)(?:\ban?|\bAn|(?<![\w,] *)A) +$")
"""Not the letter of "Plan A"."""
_PLURAL = rf"(?!{_any_case(_NOT_PLURALS)})(?:[a-z]{{2,}}[^\Wsui]s|people|(?:wo)?men|children)\b"
_COUNTING = rf" (?:(?:more|other|new) )?{_PLURAL}"
_DATING = rf"(?:{_BEFORE_YEAR}|{_any_case('the a his her its our their')} |'s )"
_NO_COUNT = rf"(?! {_any_case(_MEASURES)}|(?<!{_DATING}[\d–-]+){_COUNTING})"
"""Follows a year: it matches in "In 1984 people left", but not in "2000 people left"."""
_BEFORE_CODE = (
    rf"(?:{_any_case(_DIALLING_WORDS)}(?: (?:me|us|him|her|them))?(?: at| on)?"
    rf"|{_any_case(_CODE_WORDS)}|{_any_case(_NUMBERED_THINGS)} number)(?: is| was)?[.:]? "
)
_CODE = rf"(?!(?:\d{{3,4}}|\d+00){_COUNTING})\d{{3,}}+(?:[ -]\d{{3,}}+)*+(?![.,:/]\d|\w)"
_BEFORE_DAY = _any_case("on due until till since dated", *get_day_names(locale="en").values())
_NOT_FRACTION = rf"(?![/.]?\d|(?<=/\d|/16) (?:of|an?|cup|inch|mile|tank|{_PLURAL})\b)"
_SHORT_DATE = (
    rf"(?:(?<={_BEFORE_DAY},? )|(?<={_any_case('by from before after')} )(?=\d+/(?!16)\d\d))"
    rf"(?!{any_of(_SAYINGS)})"
)
_NAME = rf"\b(?!{_any_case(_TIMING_WORDS, *STOP_WORDS['en'])} )[a-z]?[A-Z][A-Za-z]*"
_STREET_NAME = rf"\b(?!{_any_case(_ADDRESSING_WORDS, *STOP_WORDS['en'])})[A-Z\d]\w*"


def _year(written: str) -> str:
    return _SPELL.whole(written, "numbering-year").replace("oh-", "oh ")


def _ordinal(written: str) -> str:
    return _SPELL.whole(written.replace(",", ""), "ordinal")


def _two_digits(written: str) -> str:
    return f"oh {_SPELL.whole(written)}" if written.startswith("0") else _SPELL.whole(written)


def _date(match: Match) -> str:
    parts = match.groupdict()
    month = _MONTH_NAMES[match["name"]] if "name" in parts else _MONTHS[int(match["month"])]
    days = " to ".join(_ordinal(day) for day in (match["day"], parts.get("last")) if day)
    day_first = match.start("day") == match.start()
    article = "" if match.string[: match.start()].lower().endswith("the ") else "the "
    date = f"{article}{days} of {month}" if day_first else f"{month} {days}"
    if not (year := parts.get("year")):
        return date
    return f"{date}, {_two_digits(year) if len(year) == 2 else _year(year)}"


def _time(match: Match) -> str:
    parts = match.groupdict()
    hour, minute, second = int(match["hour"]), match["minute"] or "00", parts.get("second")
    words = [_SPELL.whole(hour)]
    if minute != "00":
        words.append(_two_digits(minute))
    elif not match["half"]:
        words.append("o'clock" if 1 <= hour <= 12 else "hundred")
    if second and second != "00":
        words += ["and", _counted(str(int(second)), UNITS["s"])]
    if match["half"]:
        words.append(f"{match['half'].upper()}M")
    return " ".join(words)


def _phone(match: Match) -> str:
    return "plus " * match[0].startswith("+") + ", ".join(_SPELL.groups(match[0]))


def _counted(written: str, unit: Unit) -> str:
    return f"{_SPELL.number(written)} {unit.one if written == '1' else unit.many}"


def _amount(match: Match, unit: Unit, scale: str | None = None) -> str:
    ends = [end for end in (match["low"], match["high"]) if end]
    # "A 5 km run", and "a $5 bill".
    describes = _ARTICLE.search(match.string, 0, match.start())
    name = unit.one if describes or (ends == ["1"] and not scale) else unit.many
    return " ".join(filter(None, [" to ".join(map(_SPELL.number, ends)), scale, name]))


def _measure(match: Match) -> str:
    return _amount(match, UNITS[match["unit"]])


def _money(match: Match) -> str:
    unit, hundredth = CURRENCIES[match["currency"]]
    whole, _, cents = match["low"].partition(".")
    if match["high"] or match["scale"] or not hundredth or len(cents) != 2:
        return _amount(match, unit, _SCALES.get(match["scale"]))
    parts = [(whole.lstrip("0"), unit), (cents.lstrip("0"), hundredth)]
    return " and ".join(_counted(*part) for part in parts if part[0]) or _counted("0", unit)


def _fraction(match: Match) -> str:
    written = _FRACTION_SIGNS.get(match["fraction"], match["fraction"])
    above, below = written.split("/")
    whole = [_SPELL.number(match["whole"])] if match["whole"] else []
    if written in _SAYINGS or int(above) >= int(below) or int(below) not in _DENOMINATORS:
        between = " " if written in _SAYINGS else " over "
        return " ".join([*whole, _SPELL.whole(above) + between + _SPELL.whole(below)])
    name = _ordinal(below).removeprefix("one ")
    one, many = _PARTS.get(below, (name, name + "s"))
    count = ("an" if below == "8" else "a") if whole and above == "1" else _SPELL.whole(above)
    return " and ".join([*whole, f"{count} {one if above == '1' else many}"])


def _decade(match: Match) -> str:
    return _plural(_year(match["number"]).removeprefix("one "))


def _plural(words: str) -> str:
    return words[:-1] + "ies" if words.endswith("y") else words + "e" * words.endswith("x") + "s"


def _model(match: Match) -> str:
    """The s is a letter in "iPhone 5s", and a plural in "Boeing 747s"."""
    number = match[1]
    if len(number) == 1:
        return f"{_SPELL.whole(number)} S"
    if len(number) == 2 or number.endswith("00"):
        return _plural(_SPELL.whole(number))
    return _plural(f"{_SPELL.whole(number[0])} {_two_digits(number[1:])}")


def _years(match: Match) -> str:
    last = match["last"]
    return f"{_year(match['year'])} to {_two_digits(last) if len(last) == 2 else _year(last)}"


def _abbreviation(match: Match) -> str:
    words = _ABBREVIATIONS[match[1].lower()]
    return words.capitalize() if match[1][0].isupper() else words


RULES = [
    # Abbreviations
    rule(rf"\b(?|({any_of(_TITLES)})\.|(Mrs?|Ms|Dr))(?= +[^\sa-z\d])", lambda m: _TITLES[m[1]]),
    rule(rf"(?<={_STREET_NAME} )({any_of(_STREETS)})\b{_DOT}", lambda m: _STREETS[m[1]]),
    rule(r"\b(Mrs?|Ms|Dr|Prof)\.(?= +[a-z])", lambda m: _TITLES[m[1]]),
    rule(rf"\b(?!no)((?i:{any_of(_LABELS)}))\.(?= ?\d)", lambda m: _LABELS[m[1].lower()]),
    rule(rf"\b(?![A-Z]{{2}})((?i:{any_of(_ABBREVIATIONS)}))(?=[. ])(?!\.\w){_DOT}", _abbreviation),
    rule(r"(?<= )&(?= )", "and"),
    rule(r"(?<!\w)#(?=\d+\b)", "number"),
    # Dates, with the month first wherever that is possible
    rule(numbers.ISO_DATE, _date),
    rule(rf"(?<![\w/.-]){MONTH}[/-]{DAY}(?:[/-]{YEAR}|/(?P<year>\d\d))\b", _date),
    rule(rf"(?<![\w/.-]){DAY}[/.-]{MONTH}(?:[/.-]{YEAR}|/(?P<year>\d\d))\b", _date),
    rule(rf"{_NAMED_MONTH} {_DAYS}(?:,? {YEAR}\b)?", _date),
    rule(rf"(?<![\w.,:]){_DAYS} (?:of )?{_NAMED_MONTH}(?:,? {YEAR}\b)?", _date),
    rule(rf"{_NAMED_MONTH} {YEAR}\b", lambda m: f"{_MONTH_NAMES[m['name']]} {_year(m['year'])}"),
    rule(rf"{_SHORT_DATE}(?:{MONTH}/{DAY}|{DAY}/{MONTH})\b{_NOT_FRACTION}", _date),
    # Signs, before the numbers beside them are masked
    rule(rf"(?<=\d(?::\d\d| ?[AaPp][Mm]|%|°[CF]?|[a-z]{{1,2}}(?=[–~]))){DASH}(?=-?\d)", "to"),
    rule(rf"(?<=\b\d\d?){DASH}(?=\d\d?(?::\d\d| ?[AaPp]\.?[Mm]\b))", "to"),
    rule(numbers.MINUS, "minus"),
    # Times, phone numbers and versions
    rule(rf"{numbers.CLOCK}(?:{_HALF_DAY})?", _time),
    rule(rf"(?<![\w.])(?P<hour>1[0-2]|0?[1-9])(?:\.(?P<minute>[0-5]\d))?{_HALF_DAY}", _time),
    rule(rf"(?<![$€£¥]){numbers.PHONE}(?! ?{numbers.UNIT})", _phone),
    rule(r"\b(?:1-\d{3}|800|888)(?:-\d{3})?-(?=[A-Z]{2})", lambda m: _phone(m) + ", "),
    rule(rf"(?=\d)(?<={_BEFORE_CODE}){_CODE}(?! ?{numbers.UNIT})", _phone),
    rule(r"\bv(\d+(?:\.\d+)+)", lambda m: f"version {_SPELL.version(m[1])}"),
    rule(rf"{numbers.VERSION}|(?<=\b[Vv]ersion )\d+\.\d+", lambda m: _SPELL.version(m[0])),
    # A decimal comma is the mark of some other language.
    rule(r"(?<![\d,])\d++,\d\d?(?!,?\d)", as_written),
    # Amounts
    rule(numbers.MONEY + _SCALE, _money),
    rule(rf"{numbers.AMOUNT}{_SCALE} ?{numbers.CURRENCY}(?!\w)", _money),
    rule(r"\b(?P<number>(?:1\d|20)\d0|100)['’]?s\b", _decade),
    rule(rf"(?:['’]|(?<={_BEFORE_DECADE}))(?P<number>[2-9]0)['’]?s\b", _decade),
    rule(rf"{_MIXED}(?P<fraction>{numbers.FRACTION}|[¼½¾])(?:(?:nd|rd|th)s?\b)?", _fraction),
    rule(rf"(?=[1-9])(?:(?<={_NAME}[ -]?)|\b(?=7\d7s))(\d{{1,3}})s\b", _model),
    # "5m" is as often million as meters.
    rule(rf"(?<![A-Za-z]){numbers.AMOUNT}(?!m\b(?!/)) ?{numbers.UNIT}", _measure),
    rule(r"\b(\d{1,3}(?:,\d{3}){1,3}|\d{1,9})(?:st|nd|rd|th)\b", lambda m: _ordinal(m[1])),
    # Years, and then any other number
    rule(rf"\b(?=1[1-9]|20){YEAR}{DASH}(?P<last>(?:1\d|20)?\d\d)\b(?![.,]\d){_NO_COUNT}", _years),
    rule(rf"(?<=\d)(?:{DASH}|:)(?=\d)", "to"),
    rule(
        rf"(?<![\w.,])(?:19|20|(?<={_BEFORE_YEAR})1\d)\d\d\b(?![.,]\d){_NO_COUNT}",
        lambda m: _year(m[0]),
    ),
    rule(numbers.NUMBER, lambda m: _SPELL.bare_number(m[0])),
]
