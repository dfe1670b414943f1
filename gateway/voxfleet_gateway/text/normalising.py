"""Chooses the rules that a sentence is read by. Left as written is better than read wrongly."""

import re

from voxfleet_gateway.text import chinese, english, markup
from voxfleet_gateway.text.draft import Draft, Rule
from voxfleet_gateway.text.languages import english_lead, main_script, primary_code
from voxfleet_shared.scripts import scripts_of

_READABLE = re.compile("[0-9¼½¾.&]")
"""Every rule of English and Chinese needs one of these."""
_PLAIN_FORMS = str.maketrans(
    "０１２３４５６７８９％．／＋－−＄￥￡～〜\n\t\xa0\u2009\u202f", "0123456789%./+--$¥£~~     "
)


def normalise(draft: Draft, language: str) -> None:
    draft.rewrite(markup.RULES)
    draft.masked = draft.masked.translate(_PLAIN_FORMS)
    if _READABLE.search(draft.masked):
        draft.rewrite(_rules(draft.written, primary_code(language)))


def _rules(text: str, language: str) -> list[Rule]:
    scripts = scripts_of(text)
    if language not in ("en", "zh", "") or scripts["Kana"] or scripts["Hangul"]:
        return []
    if scripts["Han"]:
        return chinese.RULES
    lead = english_lead(text)
    if main_script(scripts) not in ("Latin", None) or lead <= -1:
        return []
    if language == "en" or lead >= 1:
        return english.RULES
    return chinese.RULES if language == "zh" else []
