"""German: an ordinal is written with a full stop, and its ending follows the article."""

from babel.dates import get_month_names

from voxfleet_gateway.tts.frontend.aligned_text import SPAN_REST, SPAN_START
from voxfleet_gateway.tts.frontend.normalisation.multilingual.grammar import Grammar, after
from voxfleet_gateway.tts.frontend.normalisation.numbers import (
    DASH,
    DAY,
    MONTH,
    any_case,
    spell_out,
)
from voxfleet_gateway.tts.frontend.normalisation.units import table
from voxfleet_shared.text import RANKED_NOUNS

_POSSESSIVES = ("ein", "kein", "mein", "dein", "sein", "ihr", "unser")
_WEAK = "der die das ins ans jeder jede jedes " + " ".join(word + "e" for word in _POSSESSIVES)
_OBLIQUE = "am im vom zum zur beim dem den des jedem jeden diesem diesen " + " ".join(
    word + ending for word in _POSSESSIVES for ending in ("em", "en", "er", "es")
)
DETERMINERS = " ".join([_WEAK, _OBLIQUE, *_POSSESSIVES])
"""After one of these, a number with a full stop is an ordinal."""

_EARLIER = r" (?:\d\d?\.(?: und | bis | oder | ?[-–] ?))?"
"""The first of two ordinals that share an article."""
_PREPOSITIONS = any_case("in an auf bei mit nach seit von vor zu aus ab unter während wegen")
_FEMININE = r"(?=\S+ \p{Lu}\p{L}*(?<=e|ung|heit|keit|schaft|ion|tät|[Ll]iga|[Zz]eit|Welt)\b)"
_NEUTER = (
    r"(?=\S+ \p{L}*(?i:kind|mal|jahr|buch|album|spiel|tor|quartal|kapitel|hundert|semester)\b)"
)
_NAMES = r"(?: \p{Lu}\p{L}+){1,3} "
_WEEKDAY = r"\b(?:\p{Lu}\p{Ll}+(?:tag|woch)|(?:Mo|Di|Mi|Do|Fr|Sa|So)\.?),? "
_BEFORE_YEAR = "Jahr Jahre Jahres seit ab bis von anno Sommer Winter Herbst Anfang Ende wurde"
_MONTHS = " ".join(get_month_names(locale="de").values())


class German(Grammar):
    language = "de"

    # The full stop stays where it also ends the sentence.
    ordinal_pattern = (
        rf"(?=\d+\.){after(DETERMINERS, _EARLIER)}(?P<number>\d{{1,3}})"
        r"(?:\.(?= *[^\s\d])|(?=\. *$))"
        rf"|(?P<number>\d{{1,3}})\.(?= (?:{any_case(RANKED_NOUNS)}|(?:und|bis|oder) \d+\. ))"
        r"|(?<=\bals )(?P<number>\d{1,3})\.(?= \p{Ll})"
    )
    ordinal_forms = day_forms = (
        (after(f"{_OBLIQUE} seit ab bis", _EARLIER), "n"),
        (rf"(?<={_PREPOSITIONS} der{_EARLIER})|{after('der')}{_FEMININE}", "n"),
        (after("am ab bis vom zum", " " + _WEEKDAY), "n"),
        (f"{after(_WEAK, _EARLIER)}|{_FEMININE}", ""),
        (_NEUTER, "s"),
        ("", "r"),
    )
    rulers = """
        Heinrichs? Ludwigs? Karls? Friedrichs? Wilhelms? Ottos? Elisabeth Katharina Maria Benedikt
        Paul Leo Johannes Pius Gregor Joseph Franz Georg Peter Alexander Nikolaus Napoleon Philipp
        Charles
    """
    ruler_forms = (
        (rf"(?<={_PREPOSITIONS}{_NAMES}){after('Elisabeth Katharina Maria')}", "der n"),
        (after("Elisabeth Katharina Maria"), "die "),
        (r"(?<=(?:ch|g|l|m|o)s )", "des n"),
        (rf"(?<={_PREPOSITIONS}{_NAMES})", "dem n"),
        (after("für gegen durch um ohne", _NAMES), "den n"),
        ("", "der "),
    )
    ruler_mark = r"(?:\.(?! *$))?"

    day_mark = r"\."
    day_range = "bis"
    short_date = (
        rf"(?:{after('am vom zum bis ab dem den seit')}|(?<={_WEEKDAY})|(?=\S+ um \d))"
        rf"{DAY}\.{MONTH}(?:\.(?! *$)|(?=\. *$))"
    )
    year_pattern = (
        rf"(?=1[1-9])(?:{after(f'{_BEFORE_YEAR} {_MONTHS}')}|(?=\d+ (?:wurde|war|kam|begann)\b)"
        rf"|(?<=\()(?=\d+{DASH}\d+\)))(?P<year>\d{{4}})(?:{DASH}(?P<year>\d{{4}}))?+"
        r"(?![.,]?\d| ?[€%]| (?:Euro|Meter|\p{Ll}{1,2}(?<!in|an|am|im|zu)|\p{Lu}\p{L}+en)\b)"
    )
    time_pattern = (
        r"(?P<hour>2[0-4]|[01]?\d)(?:\.(?P<minute>[0-5]\d)"
        rf"(?=(?:(?: bis |{SPAN_START}{SPAN_REST}*)[\d.]+)? Uhr\b)|(?= Uhr\b))"
    )
    hour_word = "Uhr|h"

    feminine_unit = r"\w*(?:[^l ]e|Meile|ion|Milliarden)\b"
    scales = table("""
        Tsd = tausend, tausend; Mio Million Millionen = Million, Millionen
        Mrd Milliarde Milliarden = Milliarde, Milliarden
    """)
    decimal_mark = "Komma"
    score = "zu"
    conjunction = "und"
    times = "mal"
    per_word = "pro"

    def ordinal(self, number: int, form: str) -> str:
        return spell_out("de", number, "ordinal") + form

    def ruler(self, number: int, form: str) -> str:
        article, ending = form.split(" ")
        return f"{article} {self.ordinal(number, ending).title()}"

    def clock(self, hour: int, minute: int, case: str) -> str:
        words = f"{self.cardinal(hour, 'masculine')} Uhr"
        return f"{words} {self.cardinal(minute)}" if minute else words

    def denominator(self, above: int, below: int) -> str:
        return "halb" if below == 2 else self.ordinal(below, "l").title()

    def decimal(self, whole: int, decimals: str, case: str) -> str:
        return " ".join([self.cardinal(whole), "Komma", *map(self.cardinal, map(int, decimals))])

    def year_of_date(self, year: int) -> str:
        return spell_out("de", year, "numbering-year")
