"""Signs, operators and the dashes between numbers, which are written alike in most languages.

These rules run before a language's own, while the numbers beside a sign can still be seen.
"""

import functools
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

import regex

from voxfleet_gateway.tts.frontend.aligned_text import (
    SPAN_START,
    Match,
    Rule,
    as_written,
)
from voxfleet_gateway.tts.frontend.normalisation import numbers
from voxfleet_gateway.tts.frontend.normalisation.numbers import any_case
from voxfleet_gateway.tts.frontend.normalisation.numbers import unicode_rule as rule


class SignWords(NamedTuple):
    minus: str
    plus: str
    plus_minus: str
    times: str
    divided: str
    equals: str
    unequal: str
    less: str
    greater: str
    at_most: str
    at_least: str
    about: str
    approximates: str
    squared: str
    cubed: str
    power: str
    """Has `{}` for the exponent."""
    root: str
    infinity: str
    to: str
    """Joins the ends of a range."""
    then: str
    """An arrow between numbers."""
    dot: str
    slash: str
    dash: str
    underscore: str
    at: str


# CLDR names these symbols, but does not say how they are read in a formula.
_ROWS = {
    "en": """minus, plus, plus or minus, times, divided by, equals, is not equal to, less than,
        greater than, less than or equal to, greater than or equal to, about,
        is approximately, squared, cubed, to the power of {}, the square root of, infinity,
        to, to, dot, slash, dash, underscore, at""",
    "de": """minus, plus, plus minus, mal, geteilt durch, gleich, ungleich, kleiner als,
        größer als, kleiner oder gleich, größer oder gleich, etwa, ungefähr, hoch zwei, hoch drei,
        hoch {}, Wurzel aus, unendlich, bis, auf, Punkt, Schrägstrich, Bindestrich, Unterstrich,
        ät""",
    "fr": """moins, plus, plus ou moins, fois, divisé par, égale, différent de, inférieur à,
        supérieur à, inférieur ou égal à, supérieur ou égal à, environ, environ égal à, au carré,
        au cube, puissance {}, racine carrée de, l'infini, à, puis, point, slash, tiret,
        tiret bas, arobase""",
    "es": """menos, más, más o menos, por, dividido entre, igual a, distinto de, menor que,
        mayor que, menor o igual que, mayor o igual que, aproximadamente, aproximadamente igual a,
        al cuadrado, al cubo, elevado a {}, raíz cuadrada de, infinito, a, luego, punto, barra,
        guion, guion bajo, arroba""",
    "ru": """минус, плюс, плюс-минус, умножить на, разделить на, равно, не равно, меньше, больше,
        меньше или равно, больше или равно, примерно, примерно равно, в квадрате, в кубе,
        в степени {}, корень из, бесконечность, до, затем, точка, слэш, дефис, подчёркивание,
        собака""",
    "it": """meno, più, più o meno, per, diviso, uguale a, diverso da, minore di, maggiore di,
        minore o uguale a, maggiore o uguale a, circa, circa uguale a, al quadrato, al cubo,
        elevato a {}, radice quadrata di, infinito, a, poi, punto, barra, trattino,
        trattino basso, chiocciola""",
    "pt": """menos, mais, mais ou menos, vezes, dividido por, igual a, diferente de, menor que,
        maior que, menor ou igual a, maior ou igual a, cerca de, aproximadamente igual a,
        ao quadrado, ao cubo, elevado a {}, raiz quadrada de, infinito, a, depois, ponto, barra,
        hífen, sublinhado, arroba""",
    "nl": """min, plus, plus of min, keer, gedeeld door, is, is niet gelijk aan, kleiner dan,
        groter dan, kleiner dan of gelijk aan, groter dan of gelijk aan, ongeveer, is ongeveer,
        kwadraat, tot de derde, tot de macht {}, wortel, oneindig, tot, naar, punt, slash,
        streepje, liggend streepje, apenstaartje""",
    "pl": """minus, plus, plus minus, razy, podzielić przez, równa się, nie równa się, mniej niż,
        więcej niż, mniejsze lub równe, większe lub równe, około, w przybliżeniu, do kwadratu,
        do sześcianu, do potęgi {}, pierwiastek z, nieskończoność, do, potem, kropka, ukośnik,
        myślnik, podkreślnik, małpa""",
    # Hindi's own comparisons follow both operands, so between them they would say the reverse.
    "hi": """माइनस, प्लस, प्लस माइनस, गुणा, भाग, बराबर, नॉट इक्वल टू, लेस दैन, ग्रेटर दैन,
        लेस दैन ऑर इक्वल टू, ग्रेटर दैन ऑर इक्वल टू, लगभग, लगभग बराबर, का वर्ग, का घन, की घात {},
        वर्गमूल, अनंत, से, से, डॉट, स्लैश, डैश, अंडरस्कोर, ऐट""",
    "zh": """减, 加, 正负, 乘, 除以, 等于, 不等于, 小于, 大于, 小于等于, 大于等于, 约, 约等于,
        的平方, 的立方, 的{}次方, 根号, 无穷大, 到, 到, 点, 斜杠, 横杠, 下划线, 艾特""",
    "ja": """マイナス, プラス, プラスマイナス, かける, わる, イコール, ノットイコール, 小なり,
        大なり, 小なりイコール, 大なりイコール, 約, ニアリーイコール, の2乗, の3乗, の{}乗, ルート,
        無限大, から, から, ドット, スラッシュ, ハイフン, アンダーバー, アット""",
}
WORDS = {code: SignWords(*regex.split(r",\s+", row)) for code, row in _ROWS.items()}
# An empty word leaves the sign to the voice. These are the ones that espeak-ng would drop.
_FALLBACK = SignWords(*[""] * len(SignWords._fields))._replace(
    minus="minus", less="less than", greater="greater than", at_most="at most", at_least="at least"
)

_OPERATORS = {
    "plus_minus": r"±|\+/[-−]|\+-(?=\d)",
    "unequal": r"≠|(?<=[\w ])!==?|=/=|(?<= )<>(?= )",
    "at_most": r"[≤⩽≦]|<=",
    "at_least": r"[≥⩾≧]|>=",
    "approximates": r"(?<=[\w)%] ?)(?<!\p{L}{3} ?)(?:[≈≃≅]|~=)",
    "about": r"[≈≃≅]|(?<!\d[%\p{L}]{0,2}|\d (?=~ ))~(?= ?[-–−+]?(?:\p{Lu}{0,2}\p{Sc})?\.?\p{N})",
    "equals": r"(?<!=)={1,3}(?!=)",
    "less": r"(?<!<)<(?![<|]| *$)(?<!^ *<(?= ?\p{Lu}\p{Ll}))|≪",
    "greater": r"(?<![>|])>(?!>| *$)|≫",
    "plus": rf"(?=\+)(?!{numbers.PHONE})\+",
    "minus": "−",
    "times": r"[×⋅∙]|(?<=[\w)%] )\*(?= [\w(\p{Sc}])|(?<=[\w)])\*(?=[\w(])"
    r"|(?<=\d ?)·(?= ?\d)|(?<=\d )[xх](?= \p{Sc}?\d)|(?<=\d)(?<!\b0)[xх](?=\d)",
    "divided": r"÷|(?<=[\d)] )/(?= [\d(])|(?<=\d ):(?= [\d,.]+ ?=)",
    "root": "√",
    "infinity": "∞",
}
_ARROW = r"(?:[→⇒⟶⟹➔➜➝➞➡⇨]|(?<![-<=])(?:--?|==?)>)"
_SUPERSCRIPT = "[⁺⁻]?[⁰¹²³⁴-⁹ⁿ]++"
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{scx=Kana}]"
_OPERAND_END = rf"[[\p{{L}}\p{{N}}\p{{M}}\p{{Sc}})\]%°℃℉{SPAN_START}]--{_UNSPACED}]"
_SPACED_NEGATIVE = r"(?<=(?::|\b(?:is|was|of|to|at|de|bei|auf|до)) )[-–] (?=[\d.,]+ ?°)"
_NEGATIVE = (
    rf"(?:(?<!{_OPERAND_END}|[-–—]|\w\.|\d['\"’”′″])[-–]|(?<=\S )—|(?<![\d)a-z] ?)−)"
    r"(?=(?:\p{Lu}{0,2}\p{Sc})?[.,]?\p{N}|[∞√]|(?<=[=<>(] ?.)(?:[a-z]\b|\())"
)
_LOPSIDED_DASH = r"(?<=\d)(?: -|- )(?=\d+ (?!deg|Grad|grad|градус)\p{L}{3})"
"""A range with a stray space, as in "5 -10 minutes"."""
_LENGTH_UNIT = r"(?<![\p{L}])(?:[kcm]?m|ft|in|mi|[ксм]?м|(?<=/)[sс])"

_NUMBER = r"\d++(?:[.,:]\d++)*+"
_VARIABLE = r"(?<![[\p{L}'’]--\p{Han}])[A-Za-zα-ω](?![[\p{L}'’]--\p{Han}])"
_TERM = (
    rf"[-(−√]{{0,3}}(?:\p{{Sc}}?{_NUMBER}(?: ?[%\p{{Sc}}]| ?[a-z]{{1,2}}\b)??"
    rf"|{_VARIABLE})[²³)]{{0,3}}"
)
_LEFT = regex.compile(
    rf"(?r)(?<![\d.,:])(?P<number>\d+(?:[.,:]\d+)*)"
    rf"(?P<unit> ?(?:[%\p{{Sc}}℃℉]|°[CF]?|[ap]\.m\.|\p{{L}}{{1,4}}|{numbers.FRACTION_SIGN}))?$"
)
_RIGHT = regex.compile(rf"\p{{Sc}}?(?P<number>{_NUMBER})(?P<rest>.*)", regex.DOTALL)
_ENDS_TERM = regex.compile(rf"(?rV1)(?:[\d)²³]|\d[a-z]|{_VARIABLE})$")
_STARTS_TERM = regex.compile(rf"(?V1){_TERM}")
_EQUATION = regex.compile(
    rf"(?V1){_TERM}(?: ?[-–−] ?{_TERM}){{0,8}} ?(?:[=≠≈]|equals|равно|等于) ?"
    rf"(?P<result>[?？]|$|{_TERM})"
)
_OPERATOR_AFTER = regex.compile(rf"(?V1){_TERM}(?: ?[+×*÷^] ?| / ){_TERM}")
_OPERATOR_BEFORE = regex.compile(
    rf"(?rV1)[\w)] ?(?:[+×÷^]|\*\*?| /) ?{_TERM}(?: - {_TERM}){{0,8}}$"
)
_FORMULA_BEFORE = regex.compile(rf"(?rV1)[=<>≤≥] ?(?:{_TERM}|\p{{L}}{{3,}})$")
_RESULT_AFTER = regex.compile(r" (?:is|gives|makes|leaves|ist|ergibt|font|fait|es|son|будет) -?\d")
_ASKING = "what what's calculate compute solve evaluate berechne rechne combien cuánto сколько"
_QUESTION = regex.compile(rf"(?r){any_case(_ASKING)}:? (?:(?:is|ist|font|fait|es|son|будет) )?\S+$")
_SCORING = """
    won win wins lost lose loses beat beats defeated defeat victory score scored led lead leads
    leading trailed drew draw tied ended finished final vote voted ruled ruling record
    gewann gewinnt verlor sieg siegte endete gagné gagne perdu battu victoire ganó perdió venció
    victoria счёт счет счётом счетом выиграл выиграла выиграли победил победила проиграл
"""
SCORE_BEFORE = rf"(?:{any_case(_SCORING)}[^.;]{{0,32}}|比分.{{0,6}})"
_SPANNING = "from open opens hours work works working von de desde с от"
_NOT_SUBTRACTION = regex.compile(rf"(?r)(?:{SCORE_BEFORE}|{any_case(_SPANNING)}:? \S+)$")
_LABELS = """
    step chapter part day week phase option room table figure item question rule tip level lesson
    round episode schritt kapitel tag étape chapitre jour paso capítulo día шаг глава день
"""
_LABEL = regex.compile(rf"(?r)(?=\p{{Lu}}){any_case(_LABELS)} \d+$")
_HOUR = regex.compile(r" ?(?:[AaPp]\.?[Mm]\b|Uhr\b|h(?:\b|\d))")
_WORD = regex.compile(r" \p{L}")
_CONTEXT_CHARACTERS = 64
_PAUSE = ", "


def words_for(language: str) -> SignWords:
    return WORDS.get(language, _FALLBACK)


def _value(written: str) -> float:
    """Exact enough to tell which of two numbers is the larger."""
    plain = regex.sub(r"[.,](?=\d{3}(?!\d))", "", written)
    return float(".".join(regex.split("[.,:]", plain)[:2]))


def _between_terms(before: str, after: str, is_spaced: bool) -> str | None:
    """A dash that has a variable, a bracket or a word on one side."""
    if not (_ENDS_TERM.search(before) and _STARTS_TERM.match(after)):
        is_formula = _FORMULA_BEFORE.search(before) and before[-1].isalpha()
        return "minus" if is_spaced and is_formula else None
    formula = _OPERATOR_BEFORE.search(before) or _FORMULA_BEFORE.search(before)
    if _EQUATION.match(after) or _OPERATOR_AFTER.match(after):
        return "minus"
    is_prose = regex.match(r"[AaIy] \p{L}", after)
    return "minus" if not is_prose and (formula or (is_spaced and before[-1].islower())) else None


def _is_subtraction(before: str, after: str, is_spaced: bool, descends: bool) -> bool:
    """Unspaced and ascending, it takes strong evidence: "1-3 = low" and "3 * 8-12" are ranges."""
    equation = _EQUATION.match(after)
    has_operator = _OPERATOR_AFTER.match(after) or _OPERATOR_BEFORE.search(before)
    if is_spaced or descends:
        is_asked = _QUESTION.search(before) and not regex.match(r"[\d.,]+ ?\p{L}", after)
        return bool(equation or has_operator or is_asked)
    if has_operator:
        return "=" in after
    return bool(equation and regex.match("[-−?？]|$", equation["result"]))


def _between_numbers(left: Match, right: Match, before: str, dash: str) -> str | None:
    """The name of a field of `SignWords`, or "pause", or None for an ordinary range or score."""
    is_spaced, rest = len(dash) > 1, right["rest"]
    low, high = _value(left["number"]), _value(right["number"])
    if _is_subtraction(before, right.string, is_spaced, low >= high):
        return "minus"
    is_time = ":" in left["number"] or _HOUR.match(left["unit"] or "")
    if unit := (left["unit"] or "").strip():
        # "5 kg - 10 kg" and "$5k-$10k" repeat their unit. "5 eggs - 2 cups" does not.
        return "to" if is_time or rest.lstrip().startswith(unit) else None
    if not is_spaced or is_time:
        return None
    if _LABEL.search(before) and (_WORD.match(rest) or _HOUR.match(rest)):
        return "pause"
    are_years = low > 1000 and (high > low or (low % 100 < high < 100 and not _WORD.match(rest)))
    if are_years or _HOUR.match(rest) or _NOT_SUBTRACTION.search(before):
        return None
    return _uncued(before, rest, dash, low < high)


def _uncued(before: str, rest: str, dash: str, ascends: bool) -> str | None:
    if "—" in dash:
        return "pause"
    if ascends:
        return "to" if len(dash) == 2 else None
    if len(dash) == 2:
        return None
    if _RESULT_AFTER.match(rest):
        return "minus"
    if regex.search(r"(?r)\p{Lu}\p{L}+ \d+$", before) and regex.match(r" \p{Lu}", rest):
        return None  # "Arsenal 3 - 1 Chelsea"
    if _WORD.match(rest):
        return None if regex.match(f" {any_case(_SCORING)}", rest) else "pause"
    # Two small numbers are as likely a score as a sum.
    return "dash" if regex.search(r"(?r)(?<![\d.,])\d$", before) else "minus"


def _dash(say: dict[str, str], match: Match) -> str | None:
    before = match.string[: match.start()][-_CONTEXT_CHARACTERS:]
    after, dash = match.string[match.end() :][:_CONTEXT_CHARACTERS], match["dash"]
    left, right = _LEFT.search(before), _RIGHT.match(after)
    if left and after.startswith("+"):
        return say.get("to")
    kind = _between_numbers(left, right, before, dash) if left and right else None
    if not kind and not (left and right and not left["unit"]):
        kind = _between_terms(before, after, len(dash) > 1)
    if not match["sign"]:
        return say.get(kind or "")
    is_sum = kind == "minus" and "=" in after
    joint = say.get("minus" if is_sum else "to")
    return joint + say["negative"] if left and joint else None


def _arrow(say: dict[str, str], match: Match) -> str | None:
    before, after = match.string[: match.start()], match.string[match.end() :]
    if not (before.strip() and after.strip()):
        return " "
    if _LEFT.search(before) and regex.match(r"[-−+]?\p{Sc}?\d", after):
        return say.get("then")
    return _PAUSE if regex.search(rf"(?r)[\w)\]%\"”{SPAN_START}]$", before) else " "


def _power(say: dict[str, str], spell: Callable[[str], str], match: Match) -> str | None:
    exponent = unicodedata.normalize("NFKC", match["exponent"] or "")
    if name := {"2": "squared", "3": "cubed"}.get(exponent):
        return say.get(name, "").rstrip() or None
    digits = exponent.lstrip("+-−")
    sign = say["negative"].lstrip() if exponent.startswith(("-", "−")) else ""
    words = sign + (spell(digits) if digits[:1].isdigit() else digits)
    return say["power"].rstrip().format(words) if "power" in say else None


def _operator(say: dict[str, str], match: Match) -> str | None:
    if not (words := say.get(match.lastgroup or "")):
        return None
    if match.string[: match.start()].endswith(("(", "[")):
        words = words.lstrip()
    return words.rstrip() if regex.match(r"[.,;:!?)](?!\d)", match.string[match.end() :]) else words


def rules(language: str, spell: Callable[[str], str] = str) -> list[Rule]:
    """`spell` reads an exponent's digits."""
    say = _readings(language)
    exponent = r"[-−+]?(?:[0-9]++(?:\.[0-9]++)?|[a-z]\b)"
    return [
        # The brackets of a tag, as in "List<String>", are no comparison.
        rule(
            r"<(?=/?[A-Za-z][\w ,-]{0,30}(?<! )>(?!\d))"
            r"|(?<=</?[A-Za-z][\w ,-]{0,30}(?<! ))>(?!\d)",
            as_written,
        ),
        rule(rf" ?{_ARROW} ?", functools.partial(_arrow, say)),
        # A path through menus.
        rule(r"(?<=\p{L}{2}) [>›»] (?=\p{Lu}\p{L})(?<=\p{Lu}\p{L}*(?: \p{L}+){0,2} [>›] )", _PAUSE),
        rule(
            r"(?<=[\w\p{Sc})%°℃℉.²³])"
            rf"(?P<dash> [-–—] |[-–]|{_LOPSIDED_DASH}|(?:…|\.\.\.)(?=[-–−+]\d))"
            r"(?=[\w\p{Sc}(√+–−-])(?P<sign>[-–−](?=\d))?",
            functools.partial(_dash, say),
        ),
        rule(
            rf"(?<=[\w)] ?)(?<!\d ?(?:[kc]?m|ft|m/s)(?=\^2)|\d ?c?m(?=\^3))"
            r"(?: ?\^ ?|(?<=\w)\*\*(?=\d)|(?<=\d) \*\* )"
            rf"(?:[({{](?P<exponent>{exponent})[)}}]|(?P<exponent>{exponent})|(?=\())",
            functools.partial(_power, say, spell),
        ),
        # After a word or a full stop, a superscript is the mark of a footnote.
        rule(
            rf"(?<=[\d)]|(?<![A-Za-z])[A-Za-zα-ω]{{1,2}})"
            rf"(?<![\d/] ?{_LENGTH_UNIT}(?=[²³])|\b[kc]m)"
            rf"(?P<exponent>{_SUPERSCRIPT})",
            functools.partial(_power, say, spell),
        ),
        rule(rf"(?<!\+/?)(?:{_NEGATIVE}|{_SPACED_NEGATIVE})", say["negative"].lstrip()),
        rule(
            "|".join(f"(?P<{name}>{sign})" for name, sign in _OPERATORS.items()),
            functools.partial(_operator, say),
        ),
    ]


def _readings(language: str) -> dict[str, str]:
    """Each word brings its own spaces, because "x=(a+b)" has none."""
    space = "" if language in ("zh", "ja") else " "
    say = {name: space + it + space for name, it in words_for(language)._asdict().items() if it}
    return say | {"pause": _PAUSE if space else "，", "negative": say["minus"].replace("减", "负")}
