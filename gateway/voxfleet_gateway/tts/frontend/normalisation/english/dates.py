"""English dates, times of day, durations and years."""

from babel.dates import get_day_names, get_month_names

from voxfleet_gateway.tts.frontend.aligned_text import SPAN_REST, SPAN_START, Match
from voxfleet_gateway.tts.frontend.normalisation import numbers, units
from voxfleet_gateway.tts.frontend.normalisation.english import spelling
from voxfleet_gateway.tts.frontend.normalisation.english.spelling import (
    COUNTING,
    DOT,
    MEASURES,
    PLURAL,
    SPELL,
    counted,
    ordinal,
    two_digits,
)
from voxfleet_gateway.tts.frontend.normalisation.numbers import (
    DASH,
    DAY,
    MONTH,
    YEAR,
    any_case,
    any_of,
    rule,
)

SAYINGS = ("9/11", "24/7", "50/50", "20/20")
_MONTHS = dict(get_month_names(locale="en"))
_WEEKDAYS = list(get_day_names(locale="en").values())
_NAMES = {
    short.lower(): name for name in (*_MONTHS.values(), *_WEEKDAYS) for short in (name, name[:3])
} | units.table("sept = September; tues = Tuesday; weds = Wednesday; thur thurs = Thursday")
_ANY_MONTH = any_case(*(short for short, name in _NAMES.items() if name not in _WEEKDAYS))
_WEEKDAY = any_case(*(short for short, name in _NAMES.items() if name in _WEEKDAYS))
_CAPITAL_NAME = rf"(?=[A-Z])(?:{_ANY_MONTH}|{_WEEKDAY})"

_BEFORE_DAY = any_case("on due until till since dated", *_WEEKDAYS)
_BEFORE_DATE = rf"(?:{_BEFORE_DAY}|{any_case('by from before after of')}),? "
# In lower case these are also verbs, so it takes more to make them months.
_NOT_VERB = (
    rf"(?:(?!ma[yr]\b|march\b)|(?<={_BEFORE_DATE})"
    r"|(?=\w+ (?:\d\d?(?:st|nd|rd|th)|(?:\d\d?,? )?[12]\d{3})\b))"
)
_NAMED_MONTH = rf"\b(?=[A-Za-z]){_NOT_VERB}(?P<name>{_ANY_MONTH}){DOT}"
_NTH_DAY = rf"{DAY}(?i:st|nd|rd|th)?\b(?![:.,]\d|%)"
_DAYS = rf"{_NTH_DAY}(?:{DASH}(?P<last>3[01]|[12]?\d)(?i:st|nd|rd|th)?\b(?!:\d| [ap]\.?m\b))?"
_NUMERIC_DATE = r"(?:\d{4}-\d\d-\d\d|\d\d?/\d\d?/\d{2,4})"
_NOT_FRACTION = rf"(?![/.]?\d|(?<=/\d|/16) (?:of|an?|cup|inch|mile|tank|{PLURAL})\b)"
_SHORT_DATE = (
    rf"(?=\d+/)(?:(?<={_BEFORE_DAY},? )|(?<={any_case('by from before after')} )(?=\d+/(?!16)\d\d))"
    rf"(?!{any_of(SAYINGS)})"
)

_HALF_DAY = rf" ?(?P<half>[AaPp])(?:[Mm]\b|\.[Mm]\b{DOT})"
_TIME_ZONE = r"(?:UTC|GMT|Z|[A-Z]{1,2}[SD]T|[CEMP]T|CET)\b"
_BEFORE_CLOCK = rf"(?:{any_case('at until till by since from before after now')} |\d[T ]|, )"
_TIMING = """
    took take takes taken taking last lasts lasted lasting duration runtime length elapsed
    remaining finished ran clocked pace lap record
"""
_BEFORE_DURATION = rf"(?:{any_case(_TIMING)}:?(?: (?!at|until|from|by)[a-z]+){{0,4}} |\bin )"
_BEFORE_RATIO = any_case("ratio scale odds dilution dilute diluted mix")

_YEAR_WORDS = """
    in since from until till by year years of circa between before after AD born died founded
    established built dated est during through
"""
_YEAR = r"(?:1\d|20)\d\d"
# The cue carries along a list, as in "in 1066, 1215 and 1776".
_BEFORE_YEAR = (
    rf"(?:(?:{any_case(_YEAR_WORDS)}|\bca?\.|\b(?:back|dates?|dating) to|\b[Aa]round)\.? "
    rf"(?:(?:early|late|about|around) |mid-)?"
    rf"(?:{_YEAR}(?:,| and| or| to|, and|, or) (?:again )?(?:in )?){{0,8}})"
)
_DATING = rf"(?:{_BEFORE_YEAR}(?<!round )|{any_case('the a his her its our their')} |'s )"
_EARLY_COUNT = (
    r"(?<=\b(?:from|by|of|between|around|through) (?:\d+ \w+ )?1[0-8]\d\d)(?: (?:to|and) \d+)?"
)
_NO_COUNT = rf"(?![.,]\d| {MEASURES}|(?:(?<!{_DATING}[\d–— -]+)|{_EARLY_COUNT}){COUNTING})"
"""Follows a year: it matches in "In 1984 people left", but not in "2000 people left"."""
_IS_YEAR = (
    rf"(?:(?=19|20)|(?<={_BEFORE_YEAR})|(?<=\w \()(?=\d+\))|(?<=\b[Tt]he )(?=\d\d(?!00)\d\d \w)"
    r"|(?<=^\W*)(?=\d+ was\b)|(?=\d+ (?:AD|BCE?|CE|saw|marked|was (?:a|the)(?: \w+)? year)\b))"
)
_BEFORE_DECADE = r"(?i:\b(?:the|my|your|his|her|our|their|early|mid|late|and)[ -])"


def _name(written: str) -> str:
    return _NAMES[written.lower()]


def _year(written: str) -> str:
    written = "2000" if written == "00" else written
    return two_digits(written) if len(written) == 2 else spelling.year(written)


def _date(match: Match) -> str:
    parts = match.groupdict()
    month = _name(match["name"]) if "name" in parts else _MONTHS[int(match["month"])]
    days = " to ".join(ordinal(day) for day in (match["day"], parts.get("last")) if day)
    day_first = match.start("day") == match.start()
    article = "" if match.string[: match.start()].lower().endswith("the ") else "the "
    date = f"{article}{days} of {month}" if day_first else f"{month} {days}"
    return f"{date}, {_year(parts['year'])}" if parts.get("year") else date


def _time(match: Match) -> str:
    parts = match.groupdict()
    hour, minute, second = int(match["hour"]), match["minute"] or "00", parts.get("second")
    words = [SPELL.whole(hour)]
    if minute != "00":
        words.append(two_digits(minute))
    elif not match["half"]:
        words.append("o'clock" if 1 <= hour <= 12 else "hundred")
    if second and second != "00":
        words += ["and", counted(str(int(second)), units.unit("s"))]
    if match["half"]:
        words.append(f"{match['half'].upper()}M")
    return " ".join(words)


def _duration(match: Match) -> str:
    written = {symbol: match.groupdict().get(symbol) or "0" for symbol in ("h", "min", "s")}
    *first, last = [
        counted(count.removeprefix("0") if count[1:2].isdigit() else count, units.unit(symbol))
        for symbol, count in written.items()
        if float(count)
    ] or ["zero seconds"]
    return f"{', '.join(first)} and {last}" if first else last


def _decade(match: Match) -> str:
    return spelling.plural(spelling.year(match["number"]).removeprefix("one "))


NAME_RULES = [
    # "Mon-Fri" and "Jan-Mar". On their own, "Sat" and "Jan" are other words.
    rule(
        rf"\b(?=\w+\.?{DASH}[A-Z])({_CAPITAL_NAME})\.?{DASH}({_CAPITAL_NAME}){DOT}",
        lambda m: f"{_name(m[1])} to {_name(m[2])}",
    ),
    rule(
        rf"\b(?=[A-Z][A-Za-z]{{2,4}}\b)({_WEEKDAY})"
        rf"(?:(?:(?<![SsWw](?i:at|un|ed))|(?<=\b(?:on|next|last|every) \w+)(?! [A-Z])){DOT}"
        rf"|\.?(?=,? (?:{_ANY_MONTH}\.? \d|\d\d? {_ANY_MONTH}|\d\d?(?:[/:]\d|[ap]m|[-–]\d))))",
        lambda m: _name(m[1]),
    ),
]
RANGE_RULES = [
    rule(
        rf"(?=[ –—-])(?:(?<={_ANY_MONTH}\.? \d\d?(?:st|nd|rd|th)?(?:, \d{{4}})?"
        rf"|{_ANY_MONTH} \d{{4}}){DASH}(?={_ANY_MONTH})"
        rf"|(?<=\d {_ANY_MONTH}(?: \d{{4}})?){DASH}(?=\d\d? {_ANY_MONTH})"
        rf"|(?<={_NUMERIC_DATE}){DASH}(?={_NUMERIC_DATE})|(?<=\bnoon|midnight){DASH}(?=\d)"
        rf"|(?<=\d|[ap]\.?m\.?){DASH}(?=(?i:present|now|today|noon|midnight)\b(?! [a-z])))",
        " to ",
    ),
]
DATE_RULES = [
    # The month is first wherever that is possible.
    rule(r"(?<=\d{4}-\d\d-\d\d)T(?=\d\d:)", "at"),
    rule(r"(?<=\d\d:\d\d)Z\b", "UTC"),
    rule(numbers.ISO_DATE, _date),
    rule(rf"(?<![\w/.-]){MONTH}[/-]{DAY}(?:[/-]{YEAR}|/(?P<year>\d\d))\b", _date),
    rule(rf"(?<![\w/.-]){DAY}[/.-]{MONTH}(?:[/.-]{YEAR}|/(?P<year>\d\d))\b", _date),
    rule(rf"\b{DAY}-(?P<name>{_ANY_MONTH})-(?:{YEAR}|(?P<year>\d\d))\b", _date),
    rule(rf"(?<![\w.,:]){_DAYS} {_NAMED_MONTH},? {YEAR}\b", _date),
    rule(rf"{_NAMED_MONTH}(?: |(?<=\.)){_DAYS}(?! {MEASURES})(?:,? {YEAR}\b)?", _date),
    rule(rf"(?<![\w.,:]){_DAYS} (?:of )?{_NAMED_MONTH}(?:,? {YEAR}\b)?", _date),
    rule(
        rf"{_NAMED_MONTH} (?:{YEAR}|['’](?P<year>\d\d))\b",
        lambda m: f"{_name(m['name'])} {_year(m['year'])}",
    ),
    rule(rf"{_SHORT_DATE}(?:{MONTH}/{DAY}|{DAY}/{MONTH})\b{_NOT_FRACTION}", _date),
]
TIME_RULES = [
    rule(rf"(?<=\d(?::\d\d| ?[AaPp][Mm])){DASH}(?=\d)", " to "),
    rule(rf"(?<=\b\d\d?){DASH}(?=\d\d?(?::\d\d| ?[AaPp]\.?[Mm]\b))", " to "),
    rule(
        rf":(?<=\b\d+:)(?:(?<={_BEFORE_RATIO}(?: of| is| it)? \d+:)|(?=\d+ {_BEFORE_RATIO}))", "to"
    ),
    rule(r"(?<=(?<![\d:])1):(?=\d{1,3},\d{3})", "to"),  # A map's scale.
    # Three parts are a duration, unless something shows them to be a time of day.
    rule(
        rf"(?<![\d:])(?=\d+:)(?:(?<={_BEFORE_DURATION})|(?<!{_BEFORE_CLOCK})(?!1[3-9]:|2[0-3]:))"
        r"(?P<h>\d{1,3}):(?P<min>[0-5]\d):(?P<s>[0-5]\d(?:\.\d{1,3})?+)"
        rf"(?![:\d]| ?[AaPp]\.?[Mm]\b| ?{_TIME_ZONE})",
        _duration,
    ),
    # Two may be hours and minutes, or minutes and seconds. Decimals or a high count decide it.
    rule(
        rf"(?<![\d:.])(?=\d\d?:\d\d\.\d|(?=2[5-9]:|[3-9]\d:)(?<={_BEFORE_DURATION}))"
        r"(?P<min>\d\d?):(?P<s>[0-5]\d(?:\.\d{1,3})?+)(?![:\d])",
        _duration,
    ),
    rule(
        r"\b(?=\d+[hm] ?\d)(?:(?P<h>\d{1,3})h ?(?P<min>\d\d?)m(?:in)?(?: ?(?P<s>\d\d?)s)?"
        r"|(?P<min>\d{1,3})m ?(?P<s>\d\d?)s)\b",
        _duration,
    ),
    rule(rf"{numbers.CLOCK}(?:{_HALF_DAY})?", _time),
    rule(rf"(?<![\w.])(?P<hour>1[0-2]|0?[1-9])(?:\.(?P<minute>[0-5]\d))?{_HALF_DAY}", _time),
]
DECADE_RULES = [
    rule(r"\b(?P<number>(?:1\d|20)\d0|100)['’]?s\b", _decade),
    rule(rf"(?:['’]|(?=\d0)(?<={_BEFORE_DECADE}))(?P<number>[2-9]0)['’]?s\b", _decade),
]
YEAR_RULES = [
    rule(
        rf"\b(?=1[1-9]|20|10(?!00)){YEAR}(?:{DASH}|/)(?P<last>(?:1\d|20)?\d\d)\b{_NO_COUNT}",
        lambda m: f"{_year(m['year'])} to {_year(m['last'])}",
    ),
    rule(rf"(?<![\w.,])(?={_YEAR}\b){_IS_YEAR}\d++{_NO_COUNT}", lambda m: _year(m[0])),
    rule(
        rf"(?<=[ (]|^)(?<![\d{SPAN_START}{SPAN_REST}] )ca?\.(?= ?[\d{SPAN_START}])(?<!^ *c\.)",
        "circa",
    ),
]
