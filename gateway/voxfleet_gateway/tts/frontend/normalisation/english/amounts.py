"""English money, measures, rates and fractions, and numbers that are read digit by digit."""

import unicodedata

import regex

from voxfleet_gateway.tts.frontend.aligned_text import SPAN_REST, SPAN_START, Match
from voxfleet_gateway.tts.frontend.languages import STOP_WORDS
from voxfleet_gateway.tts.frontend.normalisation import numbers, signs, units
from voxfleet_gateway.tts.frontend.normalisation.english.dates import SAYINGS
from voxfleet_gateway.tts.frontend.normalisation.english.spelling import (
    COUNTING,
    MEASURES,
    SPELL,
    counted,
    ordinal,
    plural,
    two_digits,
)
from voxfleet_gateway.tts.frontend.normalisation.numbers import (
    AMOUNT,
    CURRENCY,
    DASH,
    NUMBER,
    UNIT,
    any_case,
    any_of,
    rule,
)
from voxfleet_gateway.tts.frontend.normalisation.units import CURRENCIES, Unit

_SCALES = units.table("""
    thousand k K = thousand; million m M mn MM mln = million; billion b B bn = billion
    trillion T tn = trillion; lakh = lakh; crore = crore
""")
_PARTS = {"2": ("half", "halves"), "4": ("quarter", "quarters")}
_DENOMINATORS = {*range(2, 11), 16, 32, 64, 100}
_PERIODS = units.table("""
    second sec s = second; minute min = minute; hour hr h = hour; day d = day; night = night
    week wk = week; month mo mth = month; quarter = quarter; year yr y = year
""")
_INCH, _AMP = Unit("inch", "inches", ""), Unit("amp", "amps", "")
# Symbols that are no word or abbreviation of anything else, and so need no number.
_LONE_UNITS = "km kg mg mcg µg µm ml mL mph kph kWh mmHg mmol lbs tsp tbsp m² km² m³ °C °F ℃ ℉"

# Context words that disambiguate a number.
_DIALLING_WORDS = "call calling called dial dialing dialed text phone telephone tel fax mobile"
_CODE_WORDS = "code pin zip zipcode postcode passcode password otp cvv id ext extension"
_NUMBERED_THINGS = "phone account card order serial tracking confirmation reference ticket my your"
_TIMING_WORDS = """
    wait waited sleep pause hold rest take takes took lasts every after within about around under
    over timeout delay latency duration interval time ttl
"""
_RATING_WORDS = "rate rated rating score scored scores gave give got pain"

_SCALE = rf"(?:(?: (?=[a-z]{{2}}))?(?P<scale>{any_of(_SCALES)})\b)?"
_MIXED = r"(?:\b(?P<whole>\d{1,3})(?: ?|-(?=[13]/\d+ ?(?:[a-z]|\"))))?"
_ARTICLE = regex.compile(r"(?r)(?:\ban?|\bAn|(?<![\w,] *)A) +$")
"""Not the letter of "Plan A"."""
_ATTRIBUTE = regex.compile(
    r"(?<=\b(?:[Tt]he|this|your) [^ ]+(?: \S+)?) (?:bill|fee|drive|limit|run|race|model|plan"
    r"|battery|charger|cable|dose|tablet|screen|mark|range|band|pan|tank|bag|bottle|file)\b"
)
_BEFORE_CODE = (
    rf"(?:{any_case(_DIALLING_WORDS)}(?: (?:me|us|him|her|them))?(?: at| on)?"
    rf"|{any_case(_CODE_WORDS)}|{any_case(_NUMBERED_THINGS)} number)(?: is| was)?[.:]? "
)
_CODE = rf"(?!(?:\d{{3,4}}|\d+00){COUNTING})\d{{3,}}+(?:[ -]\d{{3,}}+)*+(?![.,:/]\d|\w)"
_NAME = rf"\b(?!{any_case(_TIMING_WORDS, *STOP_WORDS['en'])} )[a-z]?[A-Z][A-Za-z]*"
_UNIT_END = r"(?:(?<=[a-z]{2})\.(?= [a-z(]|,))?"
"""The full stop of "2 oz. of rum"."""
_UNQUOTED = r"(?<!(?:^|[ (\[])[\"“]\S.*)"
_DIMENSIONS = "long|wide|high|tall|deep|thick"
_PRICE = r"[$€£¥₹]\d[\d.,]*[kKM]?"
_BEFORE_RATE = (
    rf"(?:\d ?[A-Za-zµ°%€$¢]+[²³]?(?: [a-z]+)?|{_PRICE}|(?<!\w){any_of(_LONE_UNITS.split())})"
)
_PER = rf"/(?<!\bm/(?=s)|\dm/(?=s)|km/(?=h))(?<={_BEFORE_RATE}(?:/[A-Za-z]+){{0,3}} ?/) ?"

_FOREIGN_NUMBER = regex.compile(
    r"(?a)(?<![\d.,])(?:"
    r"\d{1,3}(?:\.\d{3})+,\d+"
    r"|(?<!\w)[1-9]\d?(?:\.\d{3}){2}|[1-9]\d\d(?:\.\d{3})\.000"  # Four groups are an IP address.
    r"|(?<=€ ?|EUR ?|R\$ ?)(?:[1-9]\d{0,2}(?:\.\d{3}){2,}|[1-9]\d{0,2}\.\d\d0)"
    r"|[1-9]\d{0,2}\.\d\d0(?= ?(?:€|EUR))"
    r"|\d{1,3}(?: \d{3})+,\d\d?"
    rf"|(?<={CURRENCY} ?)\d+,\d\d?|\d+,\d\d?(?= ?(?:{CURRENCY}|{UNIT}|[mb]illion|percent))|0,\d+"
    r")(?![.,]?\d)"
)
_GROUPING = regex.compile(
    r"(?a)(?<![\d'’])\d{1,3}(?:['’]\d{3}|(?: \d{3})(?=(?: \d{3})*\.\d))+(?!\d)"
)
_SIGN_AFTER_CURRENCY = regex.compile(r"(?<!\d ?)([$€£¥])([-−–])(?=\d)")


def with_english_separators(text: str) -> str:
    """Turn "1.234,56" and "1'234.56" into "1,234.56", and "$-5" into "-$5", at the same length."""
    text = _FOREIGN_NUMBER.sub(lambda m: m[0].translate(str.maketrans(".,", ",.")), text)
    text = _GROUPING.sub(lambda m: regex.sub("['’ ]", ",", m[0]), text)
    return _SIGN_AFTER_CURRENCY.sub(r"\2\1", text)


def _phone(match: Match) -> str:
    return "plus " * match[0].startswith("+") + ", ".join(SPELL.groups(match[0]))


def _amount(match: Match, unit: Unit, scale: str | None = None) -> str:
    ends = [end for end in (match["low"], match["high"]) if end]
    # "A 5 km run", "a $5 bill" and "the 10-km race".
    describes = _ARTICLE.search(match.string, 0, match.start()) or match.groupdict().get("hyphen")
    describes = describes or (not scale and _ATTRIBUTE.match(match.string, match.end()))
    name = unit.one if describes or (ends == ["1"] and not scale) else unit.many
    return " ".join(filter(None, [" to ".join(map(SPELL.number, ends)), scale, name]))


def _measure(match: Match) -> str:
    return _amount(match, units.unit(match["unit"]), _SCALES.get(match["scale"]))


def _money(match: Match) -> str:
    _, unit, hundredth = CURRENCIES[match["currency"]]
    whole, _, cents = match["low"].partition(".")
    if match["high"] or match["scale"] or not hundredth or len(cents) != 2:
        return _amount(match, unit, _SCALES.get(match["scale"]))
    parts = [(whole.lstrip("0"), unit), (cents.lstrip("0"), hundredth)]
    return " and ".join(counted(*part) for part in parts if part[0]) or counted("0", unit)


def _rate(match: Match) -> str:
    """A price is "a month", and anything else "per month"."""
    written = match["name"]
    name = _PERIODS.get(written) or (
        units.unit(written).one if written in units.SYMBOLS else written
    )
    if written in _PERIODS and regex.search(rf"(?r){_PRICE}$", match.string, endpos=match.start()):
        return f" {'an' if name == 'hour' else 'a'} {name}"
    return f" per {name}"


def _fraction(match: Match) -> str:
    above, below = numbers.fraction_terms(match["fraction"])
    whole = [SPELL.number(match["whole"])] if match["whole"] else []
    is_saying = match["fraction"] in SAYINGS
    if is_saying or int(above) >= int(below) or int(below) not in _DENOMINATORS:
        between = " " if is_saying else " over "
        words = " ".join([*whole, SPELL.whole(above) + between + SPELL.whole(below)])
    else:
        name = ordinal(below).removeprefix("one ")
        one, many = _PARTS.get(below, (name, name + "s"))
        count = ("an" if below == "8" else "a") if whole and above == "1" else SPELL.whole(above)
        words = " and ".join([*whole, f"{count} {one if above == '1' else many}"])
    if not match["unit"]:
        return words
    unit = units.unit(match["unit"]) if match["unit"] in units.SYMBOLS else _INCH
    return f"{words} {unit.many if whole or int(above) >= int(below) else unit.one}"


def _height(match: Match) -> str:
    return f"{counted(match[1], units.unit('ft'))} {counted(match[2], _INCH)}"


def _coordinate(match: Match) -> str:
    parts = zip(match.groups(), ("°", "min", "s"), strict=False)
    words = [counted(count, units.unit(symbol)) for count, symbol in parts if count]
    sides = {"N": "north", "S": "south", "E": "east", "W": "west"}
    return " ".join(filter(None, [*words, sides.get(match[4])]))


def _model(match: Match) -> str:
    """The s is a letter in "iPhone 5s", and a plural in "Boeing 747s"."""
    number = match[1]
    if len(number) == 1:
        return f"{SPELL.whole(number)} S"
    if len(number) == 2 or number.endswith("00"):
        return plural(SPELL.whole(number))
    return plural(f"{SPELL.whole(number[0])} {two_digits(number[1:])}")


def _scientific(match: Match) -> str:
    exponent = "minus " * (match[2] in ("-", "−")) + SPELL.whole(match[3])
    return f"{SPELL.number(match[1])} times ten to the power of {exponent}"


def _joint(match: Match) -> str | None:
    """A long number with a smaller one after it is a part's number, unless it is a score."""
    is_part = len(match["left"]) > 2 and int(match["left"]) > int(match["right"])
    return "dash" if is_part or match["letter"] or match["right"].startswith("0") else None


BEFORE_SIGNS = [
    rule(r"\bq(?=\d\d?(?:-\d\d?)? ?h(?:rs?)?\b)", "every"),  # As on a prescription.
    rule(r"\b40([13])\(?([kb])\b\)?", lambda m: f"four oh {SPELL.whole(m[1])} {m[2].upper()}"),
    rule(r"(?<![\w.])(\d+(?:\.\d+)?)(?:e|E(?=[-−+])|(?<=\.\d+)E)([-−+]?)(\d{1,3})\b", _scientific),
    rule(
        rf"[x×](?<=(?:[\d\"] ?|\d ?(?:[cm]?m|ft|in) ).)"
        rf"(?= ?{NUMBER}(?: ?[x×] ?{NUMBER})? ?(?:[cm]?m\b|ft|in(?:ch|\.|\))|feet|px|\"))"
        r"|(?<=\b\d{3,4} ?)[x×](?= ?\d{3,4}\b(?! ?=))|(?<=\b[24])x(?=4\b(?! ?=))",
        "by",
    ),
    rule(
        r"(?<=[\d)]|\b[a-z])\^(\d\d|[4-9])(?![\d^]|\.\d)"
        r"|(?<=[\d)]|\b[a-z])([⁴-⁹]|[¹²³⁴-⁹][⁰¹²³⁴-⁹])(?![⁰¹²³⁴-⁹])",
        lambda m: f" to the {ordinal(unicodedata.normalize('NFKC', m[1] or m[2]))}",
    ),
]
CODE_RULES = [
    rule(rf"(?<![$€£¥]){numbers.PHONE}(?! ?{UNIT})", _phone),
    rule(r"\b(?:1-\d{3}|800|888)(?:-\d{3})?-(?=[A-Z]{2})", lambda m: _phone(m) + ", "),
    rule(rf"(?=\d)(?<={_BEFORE_CODE}){_CODE}(?! ?{UNIT})", _phone),
    rule(rf"\b[Ee]xt\.(?= ?[\d{SPAN_START}])", "extension"),
    rule(r"(?<=\b\d{1,3}(?:\.\d{1,3}){3}):(?=\d)", " port "),
    rule(r"\bv(\d+(?:\.\d+)+)", lambda m: f"version {SPELL.version(m[1])}"),
    rule(rf"{numbers.VERSION}|(?<=\b[Vv]ersion )\d+\.\d+", lambda m: SPELL.version(m[0])),
]
RATE_RULES = [
    rule(rf" ?{_PER}(?P<name>{any_of([*_PERIODS, *units.SYMBOLS])})(?![A-Za-z²³])", _rate),
    rule(rf" ?{_PER}(?<=(?:{_PRICE}|\d ?{UNIT}) ?/ ?)(?P<name>[a-z]{{3,}})", _rate),
    rule(
        rf"(?<=\b\d+)/(?=[a-z]{{2}})(?P<name>{any_of([*_PERIODS, *units.SYMBOLS])})\b(?![/.]\w)",
        _rate,
    ),
    # "5 mg/2 mL" is a strength, but "180°C/350°F" and "200 g/7 oz" are one amount twice.
    rule(r"(?<=\d ?(?:[mµ]?g|mcg|kcal|IU|L|kWh))/(?=\d+ ?(?:m[lL]|km|k?g)\b)", " per "),
    rule(rf"/(?<={SPAN_START}{SPAN_REST}*/)(?=[\d.]+ ?{UNIT})", " per "),
    rule(r"(?<=\d)/(?=\d+ ?(?:Hz|V)\b)", "or"),
    rule(r"/(?<=\b[Oo]dds\b[^.]{1,16}\d/)(?=\d)", "to"),
    rule(rf"/(?<=\d ?{UNIT} ?/)(?= ?[\d.]+ ?{UNIT})", " or "),
    rule(
        rf"/(?<=\d/)(?=(?:5|10|100)\b(?![/.]\d))"
        rf"(?:(?<={any_case(_RATING_WORDS)}[^.\d]{{1,12}}[\d.]+/|\d\.\d/)|(?=\d+ stars)"
        rf"|(?=100?(?! {MEASURES}){COUNTING}))",
        "out of",
    ),
]
MONEY_RULES = [
    rule(numbers.MONEY + _SCALE, _money),
    rule(rf"{AMOUNT}{_SCALE} ?{CURRENCY}(?!\w)", _money),
]
MEASURE_RULES = [
    rule(rf"(?<=[\d¼-¾]){DASH}(?=\d/\d|{numbers.FRACTION_SIGN})(?<!\b\d\d?-(?=[13]/))", " to "),
    rule(rf"(?<=\d/\d|{numbers.FRACTION_SIGN}){DASH}(?=\d)", " to "),
    rule(rf"(?<=\d(?:st|nd|rd|th)){DASH}(?=\d+(?:st|nd|rd|th)\b)", " to "),
    rule(rf"(?<=\d(['’′\"”″])){DASH}(?=[\d.]+\1|\d+['’′])", " to "),
    rule(
        r"(?<![\w.])(\d{1,3}(?:\.\d+)?)°(?: ?(\d\d?(?:\.\d+)?)['′](?: ?(\d\d?(?:\.\d+)?)[\"″])?"
        r"|(?= ?[NSEW]\b))(?: ?([NSEW])\b)?",
        _coordinate,
    ),
    rule(r"(?<![\w.])(\d\d?)['’′][ -]?(1[01]|\d(?:\.\d)?)(?:[\"”″]|''|(?![\w'’]))", _height),
    rule(
        rf"{_MIXED}(?P<fraction>{numbers.FRACTION}|{numbers.FRACTION_SIGN}|\d{{1,3}}⁄\d{{1,3}})"
        rf"(?:(?:nd|rd|th)s?\b| ?{UNIT}{_UNIT_END}|{_UNQUOTED}(?P<unit>[\"″]))?",
        _fraction,
    ),
    rule(rf"(?=\d+s\b)(?=[1-9])(?:(?<={_NAME}[ -]?)|\b(?=7\d7s))(\d{{1,3}})s\b", _model),
    # "5m" is as often million as meters.
    rule(
        rf"(?<![A-Za-z]){AMOUNT}(?!m\b(?![/²³]| (?:{_DIMENSIONS}|away)))"
        rf"(?: (?P<scale>[mb]illion))?(?: ?|(?P<hyphen>-)(?=[a-z]{{2}})){UNIT}{_UNIT_END}",
        _measure,
    ),
    # Symbols that are also a word, a letter or a quotation mark.
    rule(
        rf"(?<![A-Za-z]){AMOUNT}(?:″|{_UNQUOTED}\"|in\b| in\.(?= [a-z(])"
        rf"| in(?=\)| (?:[x×]|{_DIMENSIONS})\b))",
        lambda m: _amount(m, _INCH),
    ),
    rule(
        rf"(?<![A-Za-z]){AMOUNT}(?:′|(?<!(?:^|[ (\[])['‘]\S.*)['’](?![\w'’]))",
        lambda m: _amount(m, units.unit("ft")),
    ),
    rule(
        rf"(?<![A-Za-z]){AMOUNT}(?: A\b(?! [A-Z]|[-.]\w)|(?<=\.\d+|V[ ,/]+\d+)A\b"
        r"|A(?= (?:fuse|breaker|circuit|charger)))",
        lambda m: _amount(m, _AMP),
    ),
    rule(
        rf"(?<![A-Za-z]){AMOUNT} ?(bn|mn|tn)\b",
        lambda m: _amount(m, Unit("", "", ""), _SCALES[m[3]]),
    ),
    rule(r"(?<=\b\d+(?:\.\d+)?)(?<!\b0)x(?= [a-z]{2}|[.,!]|$)(?<![=+].*)(?!.*=)", "times"),
    rule(r"(?i)\b(\d{1,3}(?:,\d{3}){1,3}|\d{1,9})(?:st|nd|rd|th)\b", lambda m: ordinal(m[1])),
]
JOINT_RULES = [
    rule(r"(?<=\b50)-(?=50\b)|(?<=\b24)-(?=7\b)|(?<=\b7\d7)-(?=\d00)", " "),
    rule(
        rf"-(?<=(?P<letter>[A-Za-z]?)(?<![\d.,])(?P<left>\d{{1,15}})-)(?<!{signs.SCORE_BEFORE})"
        r"(?=(?P<right>\d{1,15})(?![.,]?\d))",
        _joint,
    ),
    rule(rf"(?<=\d)(?:{DASH}|:)(?=\d)", "to"),
    # A decimal comma or a list: naming the mark leaves both open.
    rule(r"(?<=(?<![\d,.])\d+),(?=\d\d?(?![,.]?\d))", "comma"),
]
LONE_UNIT_RULES = [
    rule(
        rf"(?<![\w./-])(km/h|m/s|{any_of(_LONE_UNITS.split())})(?![\w²³])",
        lambda m: units.unit(m[1])[
            not regex.search(r"(?r)\b(?:per|an?|one) $", m.string, endpos=m.start())
        ],
    ),
]
