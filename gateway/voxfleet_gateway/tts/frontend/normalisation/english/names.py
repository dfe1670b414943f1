"""English abbreviations, Roman numerals and US addresses."""

from collections.abc import Callable

import regex

from voxfleet_gateway.tts.frontend.aligned_text import SPAN_REST, SPAN_START, AlignedText, Match
from voxfleet_gateway.tts.frontend.languages import STOP_WORDS
from voxfleet_gateway.tts.frontend.normalisation.english import spelling
from voxfleet_gateway.tts.frontend.normalisation.english.spelling import DOT, SPELL
from voxfleet_gateway.tts.frontend.normalisation.numbers import any_case, any_of, rule
from voxfleet_gateway.tts.frontend.normalisation.units import table
from voxfleet_shared.text import roman_value

_TITLES = table("""
    Mr = Mister; Mrs = Missus; Ms = Miz; Dr = Doctor; Prof = Professor; Rev = Reverend
    Capt = Captain; Lt = Lieutenant; Sgt = Sergeant; Gov = Governor; Sen = Senator; St = Saint
    Mt = Mount; Ft = Fort
""")
_LABELS = table("""
    no = number; nos = numbers; fig = figure; vol = volume; vols = volumes; p = page; pp = pages
    ch chap = chapter; sec = section; pt = part; eq = equation; para = paragraph
""")
_ABBREVIATIONS = table("""
    e.g = for example; i.e = that is; etc = et cetera; vs = versus; approx = approximately
    dept = department; jr = Junior; ltd = Limited
""")

_STREETS = table("""
    St = Street; Dr = Drive; Ave = Avenue; Rd = Road; Blvd = Boulevard; Hwy = Highway; Ln = Lane
    Pkwy = Parkway; Expy = Expressway; Fwy = Freeway; Tpke = Turnpike
""")
_NUMBERED_STREETS = _STREETS | table("""
    Ct = Court; Pl = Place; Sq = Square; Cir = Circle; Ter Terr = Terrace; Trl = Trail
    Plz = Plaza; Aly = Alley; Cres = Crescent; Xing = Crossing; Av = Avenue; Way = Way
""")
_COMPASS = table("""
    N = North; S = South; E = East; W = West; NE = Northeast; NW = Northwest; SE = Southeast
    SW = Southwest
""")
_PREMISES = table("""
    Apt = Apartment; Ste = Suite; Fl = Floor; Bldg = Building; Rm = Room; Hwy = Highway
    Rte Rt = Route
""")
_STATES = table("""
    AL = Alabama; AK = Alaska; AZ = Arizona; AR = Arkansas; CA = California; CO = Colorado
    CT = Connecticut; DE = Delaware; DC = D C; FL = Florida; GA = Georgia; HI = Hawaii; ID = Idaho
    IL = Illinois; IN = Indiana; IA = Iowa; KS = Kansas; KY = Kentucky; LA = Louisiana; ME = Maine
    MD = Maryland; MA = Massachusetts; MI = Michigan; MN = Minnesota; MS = Mississippi
    MO = Missouri; MT = Montana; NE = Nebraska; NV = Nevada; NH = New Hampshire; NJ = New Jersey
    NM = New Mexico; NY = New York; NC = North Carolina; ND = North Dakota; OH = Ohio
    OK = Oklahoma; OR = Oregon; PA = Pennsylvania; PR = Puerto Rico; RI = Rhode Island
    SC = South Carolina; SD = South Dakota; TN = Tennessee; TX = Texas; UT = Utah; VT = Vermont
    VA = Virginia; WA = Washington; WV = West Virginia; WI = Wisconsin; WY = Wyoming
""")
# After a name and a comma these may be a degree, a word or another place.
_AMBIGUOUS_STATES = "AR CO CT DC DE HI ID IN LA MA MD ME MI MS MT OH OK OR PA PR SD VA"
_ADDRESSING_WORDS = "call ask see tell meet visit contact email phone text dear hi hello thanks"

_STREET_NAME = rf"\b(?!{any_case(_ADDRESSING_WORDS, *STOP_WORDS['en'])})[A-Z\d]\w*"
_STREET_TYPE = any_case(*_NUMBERED_STREETS, *_NUMBERED_STREETS.values())
_POINT = rf"\b{any_of(_COMPASS)}\b"
_STREET = r"(?:(?:[A-Z][\w'’]*|\d+(?:st|nd|rd|th)) ){1,4}"
_STATE = rf"\b{any_of(_STATES)}\b"
_CITY = r"[A-Z][A-Za-z]+"
_ZIP = r"\d{5}(?:-\d{4})?\b"

# Roman numerals count these. Those of the second list are seldom so many that X or C is a number.
_DIVISIONS = """
    chapter chapters ch volume volumes vol vols part parts pt book books act scene article title
    section psalm canto sonnet episode war bowl olympiad amendment
"""
_GRADES = """
    phase stage type class grade level tier category schedule division table figure fig annex
    appendix factor mk series round unit apollo vatican saturn
"""
_RULERS = """
    Henry Edward George William Charles James Richard Elizabeth Mary Anne Louis Philip Philippe
    Francis Napoleon Frederick Friedrich Wilhelm Ludwig Otto Leopold Joseph Ferdinand Maximilian
    Alfonso Felipe Carlos Juan Isabella Pedro Peter Ivan Nicholas Alexander Catherine Paul John
    Pius Leo Benedict Gregory Clement Innocent Urban Boniface Sixtus Julius Adrian Gustav Gustaf
    Carl Christian Frederik Margrethe Harald Haakon Olav Albert Rainier Emmanuel Umberto
    Constantine Justinian Ramesses Ramses Thutmose Amenhotep Ptolemy Cleopatra Darius Xerxes Cyrus
    Mehmed Suleiman Selim Murad Abdullah Hassan Mohammed Rama Robert David Stephen Vlad Casimir
"""
_RANKS = "King Queen Pope Emperor Empress Tsar Czar Kaiser Sultan Pharaoh Prince Duke Shah"
_DRIP_WORDS = """
    drip drips line lines fluid fluids bag infusion injection push access therapy antibiotics dose
    catheter cannula pole site contrast bolus tubing pump drug drugs iron saline sedation every
"""
_DRIP_VERBS = "start give administer insert use check remove continue stop begin"
_AFTER_FIRST = """
    is has of trial trials study diabetes error errors cancer clinical collagen drug drugs school
    schools covers describes reigned ruled died
"""
_AFTER_RULER = """
    was had became came took led built signed founded married succeeded inherited defeated invaded
"""
_MEDICAL = regex.compile(
    r"(?i)\d ?(?:[mµ]?g|mcg|ml)\b|dose|patient|(?:in|ine|ol|one|ide|pam|um) IV"
)
_STARTS_CLAUSE = regex.compile(r"(?r)(?:^\W*|\d, |\b(?i:when|after|that|while) )$")
_AFTER_PRONOUN = """
    am have think know love like read wrote said do don can will would went saw want need met
"""
_NUMERAL = r"(?<![\w.&])(?:[MDCLXVI]{1,15}|[Ⅰ-Ⅻ])(?![\w&]|\.\w|-ray)"
_CUE = regex.compile(
    r"(?ar)(?P<earlier>[A-Z]\w* )?(?P<word>\w+)\.?[ -]"
    r"(?P<list>(?:[IVXL]+(?:, | and | or | to | through |[-–/])){0,6})$"
)
_IS_DIVISION, _IS_GRADE, _IS_DRIP, _ENDS_FIRST, _REIGNS, _FOLLOWS_PRONOUN = (
    regex.compile(pattern).match
    for pattern in (
        any_case(_DIVISIONS),
        any_case(_GRADES),
        "[ -]" + any_case(_DRIP_WORDS),
        rf"[,.;:!?)–/]|$|['’]s\b| {any_case(_AFTER_FIRST)}|(?: and | or | to |-)[IVX]+\b",
        " " + any_case(_AFTER_RULER),
        rf"['’](?!s)| [a-z]+ed\b(?<!ruled|reigned|died)| {any_case(_AFTER_PRONOUN)}",
    )
)


def _abbreviation(match: Match) -> str:
    words = _ABBREVIATIONS[match[1].lower()]
    return words.capitalize() if match[1][0].isupper() else words


def _house_number(written: str) -> str:
    if len(written) == 4 and written[1:3] != "00":
        pairs = SPELL.whole(written[:2]), spelling.two_digits(written[2:])
        return " ".join(pairs).replace("oh zero", "hundred")
    return SPELL.digits(written) if len(written) == 5 else SPELL.number(written)


def _is_counted(numeral: str, cue: Match, after: str) -> bool:
    """Whether the word before makes a cardinal of the numeral."""
    word = cue["word"]
    is_division = _IS_DIVISION(word) and word not in ("war", "bowl")
    if numeral == "I":
        if word.lower() == "war":
            return cue["earlier"] == "World " or cue.string.lower().endswith("world war ")
        is_heading = word[0].isupper() and cue["earlier"] != "The " and not _FOLLOWS_PRONOUN(after)
        return bool((is_division or _IS_GRADE(word)) and (is_heading or _ENDS_FIRST(after)))
    if set(numeral) <= set("IVX") and numeral != "X":
        return bool(_IS_DIVISION(word) or _IS_GRADE(word))
    return bool(
        is_division and (numeral == "X" or len(numeral) > 1) and not set(numeral) & {"D", "M"}
    )


def _is_regnal(numeral: str, cue: Match, after: str) -> bool:
    word, earlier = cue["word"], (cue["earlier"] or "").strip()
    if not (word.istitle() and set(numeral) <= set("IVX")):
        return False
    if earlier in _RANKS.split():
        return numeral != "I" or not after.startswith(("'m", "’m", " am "))
    if len(numeral) == 1 and regex.match(r"\. [A-Z]", after):  # "Robert V. Smith"
        return False
    if numeral == "I":  # "Henry I was king", but "I told Henry I was late".
        is_subject = _STARTS_CLAUSE.search(cue.string, 0, cue.start("word")) and _REIGNS(after)
        return word in _RULERS.split() and bool(is_subject or _ENDS_FIRST(after))
    # "Henry Ford II" has a given name, which "Final Fantasy VII" lacks.
    return word in _RULERS.split() or (
        earlier in _RULERS.split() and numeral in ("II", "III", "IV")
    )


def _roman(match: Match) -> str | None:
    if not (value := roman_value(numeral := match[0])):
        return None
    after, cardinal = match.string[match.end() :], SPELL.whole(value)
    cue = _CUE.search(match.string[: match.start()][-80:])
    if cue and _is_counted(numeral, cue, after) and not (numeral == "I" and cue["list"]):
        return cardinal.capitalize() if cue["word"].istitle() and "." not in cue[0] else cardinal
    name = cue if cue and cue[0].endswith(cue["word"] + " ") and cue["word"].istitle() else None
    if numeral == "IV" and _is_intravenous(match, name):
        return "I V"  # Left as it is, espeak-ng would say "Roman four".
    if name and _is_regnal(numeral, name, after):
        return f"the {spelling.ordinal(value).capitalize()}"
    return _uncued(numeral, value, after)


def _is_intravenous(match: Match, name: Match | None) -> bool:
    """It is a numeral only after a name, as in "Rocky IV", or at the head of a section."""
    after = match.string[match.end() :]
    if not name:
        return bool(match.string[: match.start()].strip()) or not after.startswith((".", ")"))
    if _IS_DRIP(after) or name["word"].lower() in {*STOP_WORDS["en"], *_DRIP_VERBS.split()}:
        return True
    return name["word"] not in _RULERS.split() and bool(_MEDICAL.search(match.string))


def _uncued(numeral: str, value: int, after: str) -> str | None:
    """Letters that spell nothing but a numeral."""
    if numeral.startswith(("MCM", "MMX", "MDC")) and len(numeral) > 3:
        return spelling.year(value)
    if len(numeral) > 1 and regex.match(r"(?i) (?:century|dynasty|olympiad|corps)\b", after):
        return spelling.ordinal(value)
    is_plain = len(numeral) > 1 and set(numeral) <= set("IVX") and numeral not in ("XX", "XXX")
    return SPELL.whole(value) if is_plain or not numeral.isascii() else None


def _address(match: Match) -> list[tuple[int, int, str]]:
    """Each part is replaced by itself, so that it keeps its own word timing."""
    readers: dict[str, Callable[[str], str]] = {
        "house": _house_number,
        "point": lambda it: _COMPASS[it.rstrip(".")],
        "type": lambda it: _NUMBERED_STREETS[it.rstrip(".").title()],
        "state": _STATES.__getitem__,
        "zip": lambda it: ", ".join(SPELL.groups(it)),
    }
    return [
        (start, end, readers[part](match.string[start:end]))
        for part in match.groupdict()
        for start, end in match.spans(part)
    ]


def read_addresses(text: AlignedText) -> None:
    # The parts are each other's context, so all are found before any is masked.
    matches = [match for pattern in _ADDRESS_PARTS for match in pattern.finditer(text.masked)]
    for start, end, words in {part for match in matches for part in _address(match)}:
        text.substitute(start, end, words)


_ADDRESS_PARTS = [
    regex.compile(pattern, regex.ASCII)
    for pattern in (
        # "In 1990 Oxford Street closed" has a year, and "5 Senate Dr. Lee" nothing to tell it by.
        rf"(?<![\w.,$-]|\b[Ii]n )(?P<house>\d{{1,5}})[A-Z]? (?:(?P<point>{_POINT}\.?) )?{_STREET}"
        rf"(?=[A-Z])(?:(?P<type>{any_case(*_NUMBERED_STREETS)}{DOT})|{_STREET_TYPE})"
        rf"(?<!(?:St|Dr)\.(?= [A-Z][a-z]+\b(?<!Apt|Ste|Suite|Unit)(?!,? {_STATE})))"
        rf"(?: (?P<point>{_POINT}))?",
        rf"(?<={_CITY},? )(?:(?P<state>{_STATE})|{any_of(_STATES.values())}),? +(?P<zip>{_ZIP})"
        rf"(?<!{_CITY} (?:ID|IN|OR|OK) [\d-]+)",
        rf"(?=[A-Z]{{2}}\b)(?:(?<={_CITY}, )(?!{any_of(_AMBIGUOUS_STATES.split())})"
        rf"|(?<=(?:\b(?:in|near|from|to)|{_STREET_TYPE}\.?,) (?:{_CITY} )?{_CITY}, )(?!OK\?))"
        rf"(?P<state>{_STATE})(?![ -]?[A-Z\d]|, [A-Z]{{2}})",
    )
]
ROMAN_RULES = [
    rule(r"\bWW ?(?:(I|1)|II|2)\b", lambda m: f"World War {'One' if m[1] else 'Two'}"),
    rule(_NUMERAL, _roman),
    # Both ends are masked by now.
    rule(
        rf"(?<={SPAN_START}{SPAN_REST}*)[-–](?={SPAN_START})"
        rf"(?<={any_case(_DIVISIONS, _GRADES)}s?\.? \S+)",
        "to",
    ),
    rule(
        r"(?=[iv])(?:(?<=\(|^ *)(?=\w+\))|(?<=\b(?i:scene|page|part|chapter) ))"
        r"(?:i[ivx]|iii|vi{1,3})\b",
        lambda m: SPELL.whole(roman_value(m[0].upper()) or 0),
    ),
]
ABBREVIATION_RULES = [
    rule(rf"\b({any_of(_PREMISES)})\b\.?(?= #?\d)", lambda m: _PREMISES[m[1]]),
    rule(r"\bP\.? ?O\.?(?= Box\b)", "P O"),
    rule(rf"\b(?|({any_of(_TITLES)})\.|(Mrs?|Ms|Dr))(?= +[^\sa-z\d])", lambda m: _TITLES[m[1]]),
    rule(rf"\b({any_of(_STREETS)})\b(?<={_STREET_NAME} \w+){DOT}", lambda m: _STREETS[m[1]]),
    rule(r"\b(Mrs?|Ms|Dr|Prof)\.(?= +[a-z])", lambda m: _TITLES[m[1]]),
    rule(
        rf"\b(?!no\.)(?<!\d )((?i:{any_of(_LABELS)}))\.(?= ?[\d{SPAN_START}])",
        lambda m: _LABELS[m[1].lower()],
    ),
    rule(rf"\b(?![A-Z]{{2}})((?i:{any_of(_ABBREVIATIONS)}))(?=[. ])(?!\.\w){DOT}", _abbreviation),
    rule(rf"\bSr(?=\.(?! [A-Z])){DOT}", "Senior"),  # Before a name it is Señor or Sister.
    rule(r"\bw/(o\b|(?= ))", lambda m: "without" if m[1] else "with"),
    rule(r"\band/or\b", "and or"),
    rule(r"\b(?i:n/a)\b", "N A"),
]
