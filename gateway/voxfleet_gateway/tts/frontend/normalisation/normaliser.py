"""Strips markup, and applies the normalisation rules of a sentence's language.

If the language is in doubt, the text is left as written, which is better than a wrong reading.
"""

import functools

import regex

from voxfleet_gateway.tts.frontend.aligned_text import WORD_CHARACTER, AlignedText, Rule, as_written
from voxfleet_gateway.tts.frontend.languages import english_lead, main_script, primary_code
from voxfleet_gateway.tts.frontend.normalisation import chinese, english
from voxfleet_shared.text import scripts_of

_NEEDS_RULES = regex.compile("[0-9¼½¾.&]")
"""Every rule of English and Chinese needs one of these."""
_PLAIN_FORMS = str.maketrans(
    "０１２３４５６７８９％．／＋－−＄￥￡～〜\n\t\xa0\u2009\u202f", "0123456789%./+--$¥£~~     "
)
_CJK = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]"
_SYLLABLE = regex.compile(_CJK)
_CJK_GRAMMAR = regex.compile(rf"(?<={_CJK})[\d，。？！]|(?<=\d){_CJK}")
_SPACED_WORD = regex.compile(rf"(?V1)[\p{{L}}--{_CJK}]{{2,}}")
_GIVEN_LANGUAGE_WEIGHT = 1.5
# Printable ASCII, less the marks that enclose a URL.
_URL_CHARACTER = r"[[!-~]--[<>()\[\]\"*`]]"
_markup = functools.partial(Rule, flags=regex.V1 | regex.MULTILINE)

# Written but not spoken, in any language: light Markdown, emoji and control codes.
_MARKUP_RULES = [
    _markup(r"\x1b\[[\d;]{0,24}m", ""),  # A terminal's colours.
    # A link keeps its label. Its target may run on past the buffered text.
    _markup(r"!?\[(?=[^\[\]]*\]\()", ""),
    _markup(r"\]\((?:[^\s()]|\([^\s()]*\))*+(?: \"[^\"]*\")?(?:\)|\Z)", ""),
    _markup(rf"(?:https?://|www\.){_URL_CHARACTER}+(?<![.,;:!?'_])", as_written),
    _markup(r"(?a)\b(?<![.+-])[\w.+-]++@[\w-]+(?:\.[\w-]+)+", as_written),
    _markup(r"^[ \t]*(?:(?:#{1,6}|[-*+•>])[ \t]+)+(?:\[[ x]\] )?|^[ \t]*```[\w+-]*$", ""),
    _markup(r"(?<=^[ \t]*\|.*|^[ \t]*)\|", " "),
    _markup(r"(?<=\d ?)\*+(?= ?\d)(?<!\d\*\*(?= )| \*\*(?=\d))", as_written),
    _markup(rf"(?<!{WORD_CHARACTER})[*_]+|[*_]++(?!{WORD_CHARACTER})|\*\*+|`+|~~", ""),
    _markup(r"(?:[\p{Emoji}--[\p{ASCII}©®™‼⁉]][\ufe0f\u200d]*)+", " "),
    # Joiners are kept, being part of the spelling in Persian and the scripts of India.
    _markup(r"[[\p{Cc}\p{Cf}\p{Cs}\p{Co}\ufe0f\u20e3]--[\s\u200c\u200d]]+", ""),
]


def normalise(text: AlignedText, language: str) -> None:
    text.rewrite(_MARKUP_RULES)
    text.masked = text.masked.translate(_PLAIN_FORMS)
    if _NEEDS_RULES.search(text.masked):
        text.rewrite(_select_rules(text.masked, primary_code(language)))


def _select_rules(text: str, language: str) -> list[Rule]:
    if language not in ("en", "zh", ""):
        return []
    if _is_mainly_cjk(text, language):
        scripts = scripts_of(text)
        return [] if scripts["Kana"] or scripts["Hangul"] else chinese.RULES
    lead = english_lead(text)
    if main_script(scripts_of(_SYLLABLE.sub("", text))) not in ("Latin", None) or lead <= -1:
        return []
    if language == "en" or lead >= 1:
        return english.RULES
    return chinese.RULES if language == "zh" else []


def _is_mainly_cjk(text: str, language: str) -> bool:
    """Names are borrowed between languages, so they count for less than the words around them."""
    cjk = len(_SYLLABLE.findall(text)) + 4 * len(_CJK_GRAMMAR.findall(text))
    spaced = sum(2 if word.islower() else 1 for word in _SPACED_WORD.findall(text))
    weight = {"zh": _GIVEN_LANGUAGE_WEIGHT, "en": 1 / _GIVEN_LANGUAGE_WEIGHT}.get(language, 1)
    return cjk * weight > spaced
