"""Dates, times, years and ordinals, for any language that has a `Grammar`."""

from collections.abc import Iterable

from babel.dates import get_day_names, get_month_names

from voxfleet_gateway.tts.frontend.aligned_text import Match, Rule
from voxfleet_gateway.tts.frontend.normalisation import numbers, signs, units
from voxfleet_gateway.tts.frontend.normalisation.multilingual.grammar import (
    END,
    START,
    Grammar,
    form_at,
)
from voxfleet_gateway.tts.frontend.normalisation.numbers import DASH, DAY, MONTH, YEAR, any_of
from voxfleet_gateway.tts.frontend.normalisation.numbers import unicode_rule as rule
from voxfleet_shared.text import roman_value

_CLOCK = r"(?P<hour>2[0-4]|[01]?\d):(?P<minute>[0-5]\d)(?![:\d])"
_NOT_SCORE = rf"(?=\d)(?<!{signs.SCORE_BEFORE}(?<!\b(?:um|à|las|в) ))"
_DAY_JOINTS = "und|bis|et|au|y|al|и|по"


def _in_usual_cases(words: Iterable[str]) -> str:
    """Unicode's case folding would also match spellings that `str.lower` does not map back."""
    return any_of(form for word in words for form in (word, word.title(), word.upper()))


class Dates:
    def __init__(self, grammar: Grammar) -> None:
        self._grammar, language = grammar, grammar.language
        self._to = f" {signs.words_for(language).to} "
        self._months = dict(get_month_names(locale=language))
        abbreviations = get_month_names("abbreviated", locale=language)
        self._month_names = {
            short.lower(): name
            for month, name in self._months.items()
            for short in (name, name[:3], name[:4], abbreviations[month].rstrip("."))
            if sum(it.startswith(short) for it in self._months.values()) <= 1
        }
        self._weekdays = {
            short.lower().rstrip("."): get_day_names(locale=language)[day]
            for day, short in get_day_names("abbreviated", locale=language).items()
        }
        self._month = rf"(?P<name>{_in_usual_cases(self._month_names)})(?!\p{{L}})"
        self._hour_word = rf"(?: ?(?:{grammar.hour_word})\b)?"

    def range_rules(self) -> list[Rule]:
        """These dashes are read first, while both ends can be seen."""
        clock = r"\d\d?(?::\d\d|\.\d\d(?=[^.]*Uhr)| ?h(?: ?\d\d)?\b)"
        date, weekday = r"\d\d?\.\d\d?\.(?:\d{4})?", rf"({_in_usual_cases(self._weekdays)})\b\.?"
        named = rf"\d\d?\.?(?:{self._grammar.date_joint}){self._month}"
        return [
            rule(rf"{START}{_CLOCK}{DASH}{_CLOCK}{self._hour_word}", self._hours),
            rule(rf"(?<=\b{clock}){DASH}(?=\d)|(?<=\b\d\d?){DASH}(?={clock}|\d\d? Uhr)", self._to),
            rule(rf"(?<={date}){DASH}(?={date})|(?<={named}){DASH}(?={named})", self._to),
            rule(rf"\b{weekday}{DASH}{weekday}(?=[:,]? \d)", self._weekday_range),
        ]

    def rules(self) -> list[Rule]:
        grammar = self._grammar
        joint, year = f"(?:{grammar.date_joint}| )", rf"{YEAR}{END}{grammar.year_word}"
        day = DAY + grammar.day_mark
        days = rf"{day}(?:(?P<joint>{DASH}| (?:{_DAY_JOINTS}) ){day.replace('<day>', '<last>')})?"
        month = rf"(?:{joint}|(?<=\.)){self._month}"
        short_year = rf"(?=\d\d\D\d\d|\d+/){DAY}(?P<mark>[./]){MONTH}(?P=mark)(?P<year>\d\d){END}"
        ruler = rf"(?=[IVX])(?<=\b(?:{'|'.join(grammar.rulers.split())}) )(?P<number>[IVX]{{1,6}})"
        seconds = r"(?P<hour>\d{1,3}):(?P<minute>[0-5]\d):(?P<second>[0-5]\d)"
        readings = [
            (numbers.ISO_DATE, self._date),
            (rf"{DAY}(?P<mark>\. ?|[/-]){MONTH}(?P=mark){year}|{short_year}", self._date),
            (rf"{days}{month}(?:\.?(?:{joint}| del ){year}|\.(?=,| \p{{Ll}}))?", self._date),
            (rf"(?=\d){grammar.short_date}{END}", self._date),
            (grammar.ordinal_pattern, self._ordinal),
            (rf"{ruler}(?!\w){grammar.ruler_mark}", self._ruler),
            (rf"{seconds}{END}{self._hour_word}", self._duration),
            (rf"{_NOT_SCORE}(?:{_CLOCK}|{grammar.time_pattern}){self._hour_word}", self._time),
            (rf"(\d{{1,6}}):(\d{{1,6}}){END}", self._score),
            (grammar.year_pattern, self._years),
        ]
        return [rule(f"{START}(?:{pattern})", reading) for pattern, reading in readings]

    def _weekday_range(self, match: Match) -> str:
        joint = f" {self._grammar.day_range} "
        return joint.join(self._weekdays[day.lower()] for day in match.groups())

    def _years(self, match: Match) -> str:
        years, form = map(int, match.captures("year")), form_at(self._grammar.year_forms, match)
        return self._grammar.years(list(years), form, bool(match.groupdict().get("word")))

    def _date(self, match: Match) -> str:
        grammar, parts = self._grammar, match.groupdict()
        form = form_at(grammar.day_forms, match)
        days = grammar.day(int(match["day"]), form)
        if last := parts.get("last"):
            is_word = match["joint"].strip().isalpha()
            days += match["joint"] if is_word else f" {grammar.day_range} "
            days += grammar.day(int(last), form_at(grammar.day_forms, match, "last"))
        name = parts.get("name")
        words = [
            days,
            self._month_names[name.lower()] if name else self._months[int(match["month"])],
        ]
        if year := parts.get("year"):
            words.append(grammar.year_of_date(int(year)))
        return grammar.date_joint.join(words)

    def _ordinal(self, match: Match) -> str | None:
        written, grammar = match["number"], self._grammar
        number = int(written) if written.isdigit() else roman_value(written)
        form = form_at(grammar.ordinal_forms, match)
        noun = f" {grammar.century(form)}" if match.groupdict().get("word") else ""
        return None if number is None else grammar.ordinal(number, form) + noun

    def _ruler(self, match: Match) -> str | None:
        number, grammar = roman_value(match["number"]), self._grammar
        return grammar.ruler(number, form_at(grammar.ruler_forms, match)) if number else None

    def _time(self, match: Match) -> str:
        case = form_at(self._grammar.cases, match)
        return self._grammar.clock(int(match["hour"]), int(match["minute"] or 0), case)

    def _hours(self, match: Match) -> str:
        grammar = self._grammar
        ends = zip(match.captures("hour"), match.captures("minute"), strict=True)
        clocks = (
            grammar.clock(int(hour), int(minute), grammar.range_case) for hour, minute in ends
        )
        return grammar.range_start(match.string[: match.start()], True) + self._to.join(clocks)

    def _duration(self, match: Match) -> str:
        """Hours, minutes and seconds, which is also a true reading of a time of day."""
        grammar, words = self._grammar, []
        for part in ("hour", "minute", "second"):
            count = int(match[part])
            name = units.cldr_name(f"duration-{part}", count, grammar.language) or ""
            words.append(f"{grammar.cardinal(count, grammar.gender(name))} {name}")
        if match[0].endswith("Uhr"):
            words[:2] = [grammar.clock(int(match["hour"]), int(match["minute"]), "")]
        return ", ".join(words)

    def _score(self, match: Match) -> str:
        grammar = self._grammar
        return f" {grammar.score} ".join(grammar.cardinal(int(it)) for it in match.groups())
