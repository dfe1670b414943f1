"""What is written the same way in any language: Markdown's emphasis, emoji, maths and addresses."""

import functools
import unicodedata
from collections.abc import Callable

import regex

from voxfleet_gateway.tts.frontend.aligned_text import WORD_CHARACTER, Match
from voxfleet_gateway.tts.frontend.normalisation import signs
from voxfleet_gateway.tts.frontend.normalisation.units import table

# Printable ASCII, less the marks that enclose a URL.
_URL_CHARACTER = r"[[!-~]--[<>()\[\]\"*`]]"
_HOST = r"(?:[A-Za-z\d][A-Za-z\d-]{0,62}+\.){1,6}"
_DOMAINS = "com|org|net|edu|gov|io|ai|dev|app|info|co|uk|eu|de|fr|es|ru|cn|ca|au|tv|ly"
ADDRESS = regex.compile(
    rf"(?:(?:https?|ftp|wss?)://|www\.){_URL_CHARACTER}+(?<![.,;:!?'_])"
    r"|(?<![A-Za-z\d.+_-])(?:mailto:)?[A-Za-z\d][A-Za-z\d.+_-]{0,63}+@"
    rf"{_HOST}[A-Za-z]{{2,}}+"
    rf"|(?<![A-Za-z\d./@-])(?=[A-Za-z\d-]{{2}}){_HOST}(?:{_DOMAINS})(?![A-Za-z\d]|\.[A-Za-z])"
    rf"(?:(?::\d+)?/{_URL_CHARACTER}*(?<![.,;:!?'_]))?",
    regex.V1,
)
"""A URL, an e-mail address or a bare domain."""
_ENGLISH_MARKS = table("""
    : = colon; ? = question mark; & = and; # = hash; % = percent; ~ = tilde; , = comma
    ! = exclamation mark; $ = dollar; | = pipe; \\ = backslash; ^ = caret; * = star
""") | {";": "semicolon"}

_MARKUP = regex.compile(
    r"\x1b\[[\d;]{0,24}m"  # A terminal's colours.
    # An asterisk between operands is an operator.
    r"|(?<=(?<![\w*]|\*\*\w.*)[a-z])\*\*(?=\d)(*SKIP)(*FAIL)"
    r"|(?:(?<=\d)\*\*?(?=[\d(])|(?<=[\w)%] )\*\*?(?= [\w(\p{Sc}])|(?<=\))\*(?=[\w(]))(*SKIP)(*FAIL)"
    rf"|(?<!{WORD_CHARACTER})[*_]+|[*_]++(?!{WORD_CHARACTER})|\*\*+|`+|~~"
    r"|(?<=\d ?)(?P<operator>[➕➖✖➗])\ufe0f?(?= ?\d)"
    r"|(?P<emoji>(?:[\p{Emoji}--[\p{ASCII}©®™‼⁉➡↔]][\ufe0f\u200d]*)+)"
    # Joiners are kept, being part of the spelling in Persian and the scripts of India.
    r"|[[\p{Cc}\p{Cf}\p{Cs}\p{Co}\ufe0f\u20e3]--[\s\u200c\u200d\x1b]]+|\x1b",
    regex.V1,
)
_EMOJI_OPERATORS = dict(zip("➕➖✖➗", "+−×÷", strict=True))

# As in Pandoc, the dollars hug their formula and no digit follows. So "$5 or $10" is two prices.
_MATHS = regex.compile(
    r"(?P<open>\$\$)(?P<body>[^$]{1,300})(?P<close>\$\$)"
    r"|(?P<open>\\\(|\\\[)(?P<body>(?:(?!\\[()]|\\\]).){1,300}+)(?P<close>\\\)|\\\])"
    r"|(?<![A-Za-z\d$\\])(?P<open>\$)(?![\s.,;:)])(?!\d[^$\\]*(?: [a-z]{2,} |[-–/,]\$))"
    r"(?P<body>[^$]{1,300})(?<![\s(])(?P<close>\$)(?![A-Za-z\d{])",
    regex.DOTALL,
)
_LATEX_TOKEN = regex.compile(r"\\(?:[A-Za-z]+|.)|[-{}_]")
_GROUP = r"\{(?:[^{}]|\{[^{}]*\})*+\}"
_NUMERATOR = regex.compile(rf"(?r)\\[dt]?frac{_GROUP}$")
_LATEX = table("""
    times = ×; cdot = ⋅; div = ÷; pm = ±; le leq = ≤; ge geq = ≥; ne neq = ≠; lt = <; gt = >
    approx = ≈; sim = ~; to rightarrow Rightarrow implies = →; infty = ∞; sqrt = √; % = %
    sum = ∑; int = ∫; in = ∈; circ degree = °; partial = ∂; ldots dots cdots = …; $ = $
""")
_SILENT_LATEX = "left right text mathrm mathbf mathbb mathit frac dfrac tfrac boxed displaystyle"

Edit = tuple[int, int, str]
"""The start and end of a span, and the one character that stands for it, or none."""


def markup_edits(text: str) -> list[Edit]:
    return [
        (*match.span(), " " if match["emoji"] else _EMOJI_OPERATORS.get(match["operator"], ""))
        for match in _MARKUP.finditer(text)
    ]


def maths_edits(text: str) -> list[Edit]:
    """Turn LaTeX into the signs of plain text, which each language knows how to read."""
    edits = []
    for formula in _MATHS.finditer(text):
        edits += [(*formula.span("open"), ""), (*formula.span("close"), "")]
        for token in _LATEX_TOKEN.finditer(text, *formula.span("body")):
            edits += _latex_edits(token)
    return edits


def _latex_edits(token: Match) -> list[Edit]:
    (start, end), name = token.span(), token[0].removeprefix("\\")
    if token[0] in ("{", "}"):
        return [(start, end, _brace(token.string, start))]
    if token[0] in ("-", "_"):
        return [(start, end, "−" if name == "-" else " ")]
    if name in _LATEX:
        # The caret of "90^\circ" is no power.
        is_degree = name == "circ" and token.string[start - 1] == "^"
        return [(start - is_degree, end, _LATEX[name])]
    if name in _SILENT_LATEX.split():
        return [(start, end, "")]
    try:
        case = "CAPITAL" if name[0].isupper() else "SMALL"
        letter = name.upper().replace("LAMBDA", "LAMDA")
        return [(start, end, unicodedata.lookup(f"GREEK {case} LETTER {letter}"))]
    except KeyError:
        is_word = name.isalpha() and "quad" not in name
        return [(start, start + 1 if is_word else end, " ")]


def _brace(text: str, at: int) -> str:
    """Braces around a sum become brackets, and the two between a fraction's terms its bar."""
    if text[at] == "{" and _NUMERATOR.search(text, 0, at):
        return (
            "/"
            if regex.search(r"(?r)\{\d+\}$", text[:at]) and regex.match(r"\{\d+\}", text[at:])
            else "÷"
        )
    group = regex.match(r"\{[^{}]*", text[at:]) or regex.search(r"(?r)[^{]*\}$", text[: at + 1])
    is_sum = group and regex.search(r"[\w)] ?[-+]", group[0])
    return {"{": "(", "}": ")"}[text[at]] if is_sum else ""


@functools.lru_cache(maxsize=64)
def mark_names(language: str) -> dict[str, str]:
    """What the marks in an address or a code are called."""
    if not (say := signs.WORDS.get(language)):
        return {}
    marks = {".": say.dot, "/": say.slash, "-": say.dash, "_": say.underscore, "@": say.at}
    return marks | {"=": say.equals, "+": say.plus} | (_ENGLISH_MARKS if language == "en" else {})


def read_address(written: str, language: str, digits: Callable[[str], str]) -> str:
    """Read a match of `ADDRESS`, if the language has words for it. The usual schemes are silent."""
    if not (marks := mark_names(language)):
        return written
    address = regex.sub("^https?://|^mailto:|/$", "", written).replace("//", "/")
    parts = regex.findall(r"[A-Za-z]+|\d+|.", address)
    names = marks | {"www": "W W W"}
    return " ".join(digits(it) if it.isdigit() else names.get(it, it) for it in parts)
