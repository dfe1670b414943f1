"""Chooses the rules that a sentence is read by. Left as written is better than read wrongly."""

import regex

from voxfleet_gateway.tts.frontend import chinese, english, markup
from voxfleet_gateway.tts.frontend.draft import AlignedText, Rule
from voxfleet_gateway.tts.frontend.languages import english_lead, main_script, primary_code
from voxfleet_shared.scripts import scripts_of

_READABLE = regex.compile("[0-9¼½¾.&]")
"""Every rule of English and Chinese needs one of these."""
_PLAIN_FORMS = str.maketrans(
    "０１２３４５６７８９％．／＋－−＄￥￡～〜\n\t\xa0\u2009\u202f", "0123456789%./+--$¥£~~     "
)
_CJK = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]"
_SYLLABLE = regex.compile(_CJK)
_CJK_GRAMMAR = regex.compile(rf"(?<={_CJK})[\d，。？！]|(?<=\d){_CJK}")
_SPACED_WORD = regex.compile(rf"(?V1)[\p{{L}}--{_CJK}]{{2,}}")
_GIVEN_LANGUAGE_WEIGHT = 1.5


def normalise(draft: AlignedText, language: str) -> None:
    draft.rewrite(markup.RULES)
    draft.masked = draft.masked.translate(_PLAIN_FORMS)
    if _READABLE.search(draft.masked):
        draft.rewrite(_rules(draft.masked, primary_code(language)))


def _rules(text: str, language: str) -> list[Rule]:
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
    """Names travel between languages, so they count for less than the words that join them."""
    cjk = len(_SYLLABLE.findall(text)) + 4 * len(_CJK_GRAMMAR.findall(text))
    spaced = sum(2 if word.islower() else 1 for word in _SPACED_WORD.findall(text))
    weight = {"zh": _GIVEN_LANGUAGE_WEIGHT, "en": 1 / _GIVEN_LANGUAGE_WEIGHT}.get(language, 1)
    return cjk * weight > spaced
