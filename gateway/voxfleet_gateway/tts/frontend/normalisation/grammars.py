"""What German, French, Spanish and Russian each need to read dates, times and ordinals.

A number's *form* is its case and gender. Each table of forms is tried in order at the start of the
number, and the first pattern that matches decides.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from babel.dates import get_month_names

from voxfleet_gateway.tts.frontend.normalisation.numbers import (
    DASH,
    DAY,
    MONTH,
    any_case,
    spell_out,
)
from voxfleet_gateway.tts.frontend.normalisation.units import table

Forms = Mapping[str, str]
"""From a pattern to the form that it calls for."""


@dataclass(frozen=True)
class Grammar:
    ordinal: Callable[[int, str], str]
    ordinal_pattern: str
    """Has the group `number`, in digits or Roman numerals."""
    ordinal_forms: Forms
    day: Callable[[int, str], str]
    day_forms: Forms
    date: str
    """Joins a day to its month, and a month to its year."""
    time: str
    full_hour: str
    hour_gender: str
    time_pattern: str
    """Besides "14:30". Has the groups `hour` and `minute`."""
    hour_word: str
    """What may follow a time, and is part of its reading."""
    decimal_mark: str
    score: str
    feminine_unit: str
    """Matches the name of a unit that is feminine."""
    denominator: Callable[[int, int], str]
    per: Callable[[str], str]
    scales: Mapping[str, str]
    """Words for thousands and more, by their abbreviations. Commas part the plural forms."""
    ruler_names: str
    ruler: Callable[[int, str], str]
    ruler_forms: Forms
    conjunction: str
    day_range: str
    day_mark: str
    short_date: str
    """A day and a month in digits, where nothing else is likely."""
    year_pattern: str = "(?P<year>(?!))"
    """A year on its own, where it is not read as any other number."""
    ruler_mark: str = ""
    cases: Forms = field(default_factory=dict)
    """Of cardinals."""
    year_forms: Forms = field(default_factory=dict)
    """Empty where a year is a cardinal."""


_SLASHED_DATE = rf"(?=\d\d/|\d/\d\d){DAY}/{MONTH}"


def _after(words: str, between: str = " ") -> str:
    return f"(?<={any_case(words)}{between})"


def _before(pattern: str) -> str:
    return rf"(?=\S+ (?:{pattern})\b)"


# German

_DE_RANGE = r" (?:\d\d?\.(?: und | bis | oder | ?[-–] ?))?"
_DE_PREPOSITIONS = "in an auf bei mit nach seit von vor zu aus ab unter während wegen"
_DE_POSSESSIVES = "ein kein mein dein sein ihr unser"
_DE_FEMININE = r"\p{Lu}\p{L}*(?:e|ung|heit|keit|schaft|ion|tät)|\p{L}*(?:[Ll]iga|[Zz]eit|Welt)"
_DE_NEUTER = r"\p{L}*(?i:kind|mal|jahr|buch|album|spiel|tor|quartal|kapitel|hundert|semester|og)"
_DE_OBLIQUE = " ".join(
    [
        "am im vom zum zur beim dem den des seit ab bis",
        *(word + end for word in f"{_DE_POSSESSIVES} jed dies".split() for end in ("em", "en")),
        *(word + end for word in _DE_POSSESSIVES.split() for end in ("er", "es")),
    ]
)
GERMAN_DETERMINERS = " ".join(
    [_DE_OBLIQUE, "der die das ins ans jeder jede jedes", _DE_POSSESSIVES]
    + [word + "e" for word in _DE_POSSESSIVES.split()]
)
"""After one of these, a number with a full stop is an ordinal."""
GERMAN_RANKED_NOUNS = """
    Platz Rang Preis Jahrhundert Jh Klasse Stock Etage OG Auflage Liga Bundesliga Mal Geburtstag
    Quartal Runde Spieltag Halbzeit Minute Semester Kapitel Advent Weltkrieg
"""
"""And before one of these."""
_DE_BEFORE_YEAR = (
    "Jahr Jahre Jahres seit ab bis von anno Sommer Winter Herbst Frühjahr Anfang Ende wurde "
    + " ".join(get_month_names(locale="de").values())
)
_DE_FORMS = {
    _after(_DE_OBLIQUE, _DE_RANGE): "n",
    rf"(?<={any_case(_DE_PREPOSITIONS)} der{_DE_RANGE})": "n",
    r"(?<=\b(?:[Aa]m|[Aa]b|[Bb]is|[Vv]om|zum) \p{Lu}\p{L}+(?:tag|woch),? )": "n",
    _after("der") + _before(_DE_FEMININE): "n",
    _after("der die das ins ans jeder jede jedes eine meine seine ihre unsere", _DE_RANGE): "",
    _before(_DE_FEMININE): "",
    _before(_DE_NEUTER): "s",
    "": "r",
}


def _german_ordinal(number: int, ending: str) -> str:
    return spell_out("de", number, "ordinal") + ending


def _german_ruler(number: int, article: str) -> str:
    return f"{article} {_german_ordinal(number, 'n' * (article not in ('der', 'die'))).title()}"


_GERMAN = Grammar(
    ordinal=_german_ordinal,
    ordinal_pattern=(
        rf"(?:{_after(GERMAN_DETERMINERS, _DE_RANGE)}(?P<number>\d{{1,3}})(?:\.(?= *[^\s\d])|(?=\. *$))"
        rf"|(?P<number>\d{{1,3}})\.(?= (?:{any_case(GERMAN_RANKED_NOUNS)}|(?:und|bis|oder) \d+\.)))"
        r"(?!\.?\d)(?<!\b(?i:bis|ab|ein|sein|ihr) \d+(?=\. *$))"
    ),
    ordinal_forms=_DE_FORMS,
    day=_german_ordinal,
    day_forms=_DE_FORMS,
    day_mark=r"\.",
    day_range="bis",
    short_date=rf"{_after('am vom zum bis ab dem den seit')}{DAY}\.{MONTH}(?:\.(?! *$)|(?=\. *$))",
    year_pattern=(
        rf"(?=1[1-9])(?:{_after(_DE_BEFORE_YEAR)}|(?=\d+ (?:wurde|war|kam|begann)\b))"
        rf"(?P<year>\d{{4}})(?:{DASH}(?P<year>\d{{4}}))?(?![.,]?\d| ?[€%]| (?:Euro|Meter|\p{{Lu}}\p{{L}}+en)\b)"
    ),
    ruler_mark=r"(?:\.(?! *$))?",
    conjunction="und",
    date=" ",
    time="{} Uhr {}",
    full_hour="{} Uhr",
    hour_gender="masculine",
    time_pattern=r"(?P<hour>2[0-4]|[01]?\d)(?:\.(?P<minute>[0-5]\d))?(?= Uhr\b)",
    hour_word="Uhr|h",
    decimal_mark="Komma",
    score="zu",
    feminine_unit=r"\w*(?:[^l ]e|Meile|ion)\b",
    denominator=lambda _, below: "halb" if below == 2 else _german_ordinal(below, "l").title(),
    per="pro {}".format,
    scales=table("""
        Tsd Tausend = tausend, tausend; Mio Million Millionen = Million, Millionen
        Mrd Milliarde Milliarden = Milliarde, Milliarden
    """),
    ruler_names="""
        Heinrich Ludwig Karl Friedrich Wilhelm Otto Elisabeth Katharina Maria Benedikt Paul Leo
        Johannes Pius Gregor Joseph Franz Georg Peter Alexander Nikolaus Napoleon Philipp Charles
    """,
    ruler=_german_ruler,
    ruler_forms={
        _after("Elisabeth Katharina Maria"): "die",
        rf"(?<={any_case(_DE_PREPOSITIONS)}(?: \p{{Lu}}\p{{L}}+){{1,3}} )": "dem",
        r"(?<=\b(?:für|gegen|durch|um|ohne)(?: \p{Lu}\p{L}+){1,3} )": "den",
        r"(?<=(?:ch|g|l|m|o)s )(?<!Charles )": "des",
        "": "der",
    },
)

# French


def _french_ordinal(number: int, gender: str) -> str:
    return spell_out("fr", number, f"ordinal-{gender}")


def _french_day(number: int, gender: str) -> str:
    """Only the first is an ordinal, of days and of kings."""
    return _french_ordinal(1, gender) if number == 1 else spell_out("fr", number, "numbering")


def _french_denominator(above: int, below: int) -> str:
    name = {2: "demi", 3: "tiers", 4: "quart"}.get(below) or _french_ordinal(below, "masculine")
    return name + "s" * (above > 1 and below != 3)


_FRENCH = Grammar(
    ordinal=_french_ordinal,
    ordinal_pattern=(
        r"(?:(?P<number>\d{1,4}|[IVX]{2,6}|[VX](?=\S+ \p{L}))(?:[eᵉ]|i?[èe]me)s?"
        r"|(?P<number>[1I])(?:ers?|ᵉʳ|[èe]?res?|ʳᵉ))(?!\w)"
    ),
    ordinal_forms={r"\w[èe]?re|\wʳᵉ": "feminine", "": "masculine"},
    day=_french_day,
    day_forms={"": "masculine"},
    day_mark="(?:er|ᵉʳ)?",
    day_range="au",
    short_date=_after("le du au") + _SLASHED_DATE,
    conjunction="et",
    date=" ",
    time="{} heures {}",
    full_hour="{} heures",
    hour_gender="feminine",
    time_pattern=r"(?P<hour>2[0-4]|[01]?\d) ?h(?: ?(?P<minute>[0-5]\d)(?: ?min)?)?(?!\w)",
    hour_word="heures?|h",
    decimal_mark="virgule",
    score="à",
    feminine_unit=r"\w*(?:heure|minute|seconde|semaine|livre|calorie|once|roupie|cuillère)",
    denominator=_french_denominator,
    per="par {}".format,
    scales=table("""
        k = mille, mille; M million millions = million de, millions de
        Md Mds milliard milliards = milliard de, milliards de
    """),
    ruler_names="""
        Louis Henri Charles François Philippe Napoléon Élisabeth Elizabeth Catherine Benoît Paul
        Jean Pie Léon Guillaume Nicolas Albert Léopold Édouard George Mohammed Ramsès
    """,
    ruler=_french_day,
    ruler_forms={_after("Élisabeth Elizabeth Catherine"): "feminine", "": "masculine"},
)

# Spanish


def _spanish_ordinal(number: int, form: str) -> str:
    if form == "century":
        return _spanish_ruler(number, "masculine")
    return spell_out("es", number, f"ordinal-{form}")


def _spanish_ruler(number: int, gender: str) -> str:
    """Above ten, kings and centuries take the cardinal."""
    return spell_out("es", number, f"ordinal-{gender}" if number <= 10 else "numbering")


def _spanish_denominator(above: int, below: int) -> str:
    name = {2: "medio", 3: "tercio"}.get(below) or _spanish_ordinal(below, "masculine")
    return name + "s" * (above > 1)


_SPANISH = Grammar(
    ordinal=_spanish_ordinal,
    ordinal_pattern=(
        r"(?:(?P<number>\d{1,4})(?:\.?[ºª](?! ?[CF]\b)|\.°|\.?(?:er|ᵉʳ)|[rdtvn][oa]|m[oa])"
        r"|(?<=\b[Ss]iglos? (?:[IVX]+(?: y | al |[-–]))?)(?P<number>[IVX]{1,6}))(?!\w)"
    ),
    ordinal_forms={
        "[IVX]": "century",
        r"\d+\.?(?:ª|\wa)": "feminine",
        r"\d+\.?(?:er|ᵉʳ)|\d*[13]\.?[º°] (?!(?:de|del|en|y|a|con|por)\b)\p{Ll}": "masculine-adjective",
        "": "masculine",
    },
    day=lambda day, _: "primero" if day == 1 else spell_out("es", day, "numbering"),
    day_forms={"": ""},
    day_mark=r"(?:\.?[º°])?",
    day_range="al",
    short_date=_after("el del al") + _SLASHED_DATE,
    conjunction="y",
    date=" de ",
    time="{} y {}",
    full_hour="{} horas",
    hour_gender="feminine",
    time_pattern=r"(?P<hour>2[0-4]|[01]?\d)\.(?P<minute>[0-5]\d)(?= ?h(?:oras)?\b)(?<=las? \S+)",
    hour_word=r"horas?|hrs|hs|h",
    decimal_mark="coma",
    score="a",
    feminine_unit=r"(?!día)\w+as?\b",
    denominator=_spanish_denominator,
    per="por {}".format,
    scales=table("k mil = mil, mil; M mill millón millones = millón de, millones de"),
    ruler_names="""
        Felipe Carlos Alfonso Fernando Isabel Juana Juan Pablo Luis Enrique Benedicto León Pío
        Pedro Jaime Napoleón Catalina Jorge Guillermo
    """,
    ruler=_spanish_ruler,
    ruler_forms={_after("Isabel Juana Catalina"): "feminine", "": "masculine"},
)

# Russian

_RU_RANGE = r" (?:[\dIVX]+(?:-\p{L}+)?(?: и | или | ?[-–—] ?))?"
_RU_GENITIVE = "до от около более менее свыше из без после больше меньше выше ниже порядка для"
_RU_LOCATIVE = _after("в во на о об при", _RU_RANGE)
_RU_DATIVE = _after("к ко", _RU_RANGE)
_RU_INSTRUMENTAL = _after("перед между над", _RU_RANGE)
_RU_STRESSED = ("нулев", "втор", "шест", "седьм", "восьм", "сороков")


def _russian_ordinal(number: int, ending: str) -> str:
    """The form is an adjective's ending. CLDR's own rules miss the round numbers."""
    head, last = divmod(number, 1000)
    if number % 100 or not number:
        words = spell_out("ru", number, "ordinal-masculine")
    elif last:
        hundreds = spell_out("ru", last, "cardinal-masculine-genitive").replace("ста", "сот")
        words = f"{spell_out('ru', head * 1000, 'numbering') if head else ''} {hundreds}ый"
    else:
        words = (
            spell_out("ru", head, "cardinal-feminine-genitive") if head > 1 else ""
        ) + "тысячный"
    stem = words.strip().removeprefix("одна ")[:-2].replace("четверт", "четвёрт")
    if stem.endswith("трет"):
        soft = {"ый": "ий", "ая": "ья", "ое": "ье", "ую": "ью", "ые": "ьи"}.get(ending)
        return stem + (soft or "ь" + {"о": "е", "ы": "и"}[ending[0]] + ending[1:])
    return stem + ("ой" if ending == "ый" and stem.endswith(_RU_STRESSED) else ending)


def _russian_per(unit: str) -> str:
    """The unit is in the accusative."""
    is_time = unit in ("секунда", "минута", "час", "день", "неделя", "месяц", "год")
    return ("в " if is_time else "на ") + unit[:-1] + {"а": "у", "я": "ю"}.get(unit[-1], unit[-1])


def _suffix(letters: str) -> str:
    return rf"(?=\d+-(?:{letters})\b)"


_RU_NOUN = r"[\dIVX]+(?: ?[-–—] ?[\dIVX]+| (?:и|по) [\dIVX]+)? ?"
_RU_YEAR_FORMS = {
    rf"(?={_RU_NOUN}(?:год|век)\b)(?<!\b[Сс] )": "ый",
    _RU_DATIVE: "ому",
    rf"(?={_RU_NOUN}(?:года|века|годов|веков)\b)": "ого",
    _after("на за по про", _RU_RANGE): "ый",
    _RU_LOCATIVE: "ом",
    rf"{_RU_INSTRUMENTAL}|(?={_RU_NOUN}(?:годом|веком)\b)": "ым",
    rf"(?={_RU_NOUN}(?:году|веке)\b)": "ом",
    r"(?<=\p{L} )": "ого",
    "": "ый",
}
_RUSSIAN = Grammar(
    ordinal=_russian_ordinal,
    ordinal_pattern=(
        r"(?P<number>\d{1,4})-(?!(?<=(?<!\d)[234]-)х)(?:[оеыи]?(?:го|му|й|м|х|е)|[аь]?я|[уь]?ю|ыми)(?!\w)"
        r"|(?P<number>[IVX]{1,6})(?=(?: ?[-–—] ?[IVX]+| и [IVX]+)? (?:век|столети|вв?\.))"
    ),
    ordinal_forms={
        _suffix("[ое]?го"): "ого",
        _suffix("[ое]?му"): "ому",
        _suffix("[аь]?я"): "ая",
        _suffix("[уь]?ю"): "ую",
        _suffix("[ыи]?х"): "ых",
        _suffix("ыми"): "ыми",
        rf"{_suffix('ые')}|(?=\d*0-е(?! \p{{L}}+[оея]\b))|(?=\d+-е \p{{L}}+[ыи]\b)": "ые",
        _suffix("о?е"): "ое",
        rf"{_suffix('[ое]м')}|{_RU_LOCATIVE}{_suffix('м')}": "ом",
        _suffix("[ыи]?м"): "ым",
        rf"{_suffix('[ое]й')}(?!\d*[02678]-)|(?=\d+-о?й \p{{L}}+(?:[еиы]|ой|ей)\b(?<!музей))": "ой",
        _suffix("[оыи]?й"): "ый",
        **_RU_YEAR_FORMS,
    },
    day=_russian_ordinal,
    day_forms={
        _RU_DATIVE: "ому",
        _RU_INSTRUMENTAL: "ым",
        _after("по на за про сегодня завтра дата", "[:,]? (?:[-–—] )?")
        + r"(?![^.]* \d\d?:\d\d)": "ое",
        _after("по на за"): "ое",
        r"(?<=^\W*)(?=\S+(?: \p{L}+)?(?: \d+(?: года| г\.)?)?(?:\W*$| [-–—] ))": "ое",
        "": "ого",
    },
    day_mark="(?:-(?:го|е|му))?",
    day_range="—",
    short_date=rf"{_after('до с по на от')}(?=\d\d\.\d\d(?! ?[%\p{{Sc}}]| (?:до|руб|ч))){DAY}\.{MONTH}",
    year_pattern=(
        rf"(?=1\d|20)(?P<year>\d{{4}})(?:{DASH}(?P<year>\d{{4}}))?"
        r"(?:(?= год| по \d{4} г| и \d{4} г)| ?(?P<word>гг|г(?=\.)(?<!\b(?:весом|вес|массой) .*))(?:\.(?! *$| \p{Lu}))?)"
    ),
    conjunction="и",
    date=" ",
    time="{} {}",
    full_hour="{} ноль-ноль",
    hour_gender="masculine",
    time_pattern="(?!)",
    hour_word="ч",
    decimal_mark="запятая",
    score="",
    feminine_unit=r"\w*(?:минут|секунд|недел|тонн|калори|тысяч|мил[яиь]|гривн|гривен|иен|рупи|унци)",
    denominator=lambda above, below: _russian_ordinal(below, "ая" if above == 1 else "ых"),
    per=_russian_per,
    scales=table("""
        тыс = тысяча, тысячи, тысяч; млн = миллион, миллиона, миллионов
        млрд = миллиард, миллиарда, миллиардов; трлн = триллион, триллиона, триллионов
    """),
    ruler_names=r"""
        П[её]тр\w* Пав(?:ел|л\w+) Никола\w+ Александр\w* Иван\w* Екатерин\w+ Елизавет\w+ Карл\w*
        Людовик\w* Генрих\w* Фридрих\w* Васили\w+ Вильгельм\w*
    """,
    ruler=_russian_ordinal,
    ruler_forms={
        r"(?<=(?:ин|ет)а )": "ая",
        r"(?<=(?:ин|ет)у )": "ую",
        r"(?<=(?:ин|ет)(?:[ые]|ой) )": "ой",
        r"(?<=[ая] )": "ого",
        r"(?<=[ую] )": "ому",
        r"(?<=[ое]м )": "ым",
        r"(?<=[еи] )": "ом",
        "": "ый",
    },
    cases={
        _after(_RU_GENITIVE, r" (?:\W+ ?)?"): "-genitive",
        _after("с со") + r"(?=[^ ]+(?: \S+)? до |\d\d?:)": "-genitive",
        _RU_DATIVE + r"(?=\d\d?:)": "-dative",
    },
    year_forms=_RU_YEAR_FORMS,
)

GRAMMARS = {"de": _GERMAN, "fr": _FRENCH, "es": _SPANISH, "ru": _RUSSIAN}
