"""Strips inline markup, and applies the normalisation rules of a sentence's language.

If the language is in doubt, the text is left as written, which is better than a wrong reading.
"""

import functools
from collections.abc import Callable, Iterable

import regex

from voxfleet_gateway.tts.frontend.aligned_text import SPAN_REST, SPAN_START, AlignedText
from voxfleet_gateway.tts.frontend.languages import (
    LONE_GREEK_LETTER,
    english_lead,
    main_script,
    primary_code,
)
from voxfleet_gateway.tts.frontend.normalisation import chinese, english, inline, multilingual
from voxfleet_gateway.tts.frontend.normalisation.english import spelling
from voxfleet_shared.text import scripts_of

_PLAIN_FORMS = str.maketrans(
    "０１２３４５６７８９％．／＋＜＞＝－﹣‐‑‒―＄￥￡～〜∼˚\u2126\n\r\t\xa0\u2009\u202f",
    "0123456789%./+<>=-----—$¥£~~~°\u03a9      ",
)
_MICRO = regex.compile(r"(?<!\p{Greek})μ(?=[a-zA-Z])")
_CJK = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]"
_SYLLABLE = regex.compile(_CJK)
_CJK_GRAMMAR = regex.compile(rf"(?<={_CJK})[\d，。？！]|(?<=\d){_CJK}")
_SPACED_WORD = regex.compile(rf"(?V1)[\p{{L}}--{_CJK}]{{2,}}")
_NOT_PROSE = regex.compile(
    r"\b(?:\p{L}|\p{Lu}+|(?<=\p{L}.*)\p{Lu}\p{L}+|\p{Lu}\p{L}+(?= \p{Lu})"
    r"|(?<=\d |/)\p{L}{2,3}|(?<=\\)\p{L}+"
    r"|(?<=\p{Lu}\p{L}+ )\p{L}+(?: la)?(?= \p{Lu}))\b"
)
"""Variables, units and names, as in "Los Angeles", say nothing of a sentence's language."""
_SYMBOLS_ONLY = "symbols"
"""For an English voice with a text that may not be English: names the symbols, and no more."""
_READERS: dict[str, Callable[[AlignedText], None]] = {
    "en": english.read,
    "zh": chinese.read,
    _SYMBOLS_ONLY: functools.partial(multilingual.read, language="en"),
}
_GIVEN_LANGUAGE_WEIGHT = 1.5
_BLANK = f"{SPAN_START} {SPAN_START}"


def normalise(text: AlignedText, language: str) -> None:
    language = _rules_language(inline.ADDRESS.sub("", text.masked), primary_code(language))
    for address in inline.ADDRESS.finditer(text.masked):
        text.substitute(
            *address.span(), inline.read_address(address[0], language, _digit_reader(language))
        )
    if language == "en":
        text.rewrite(english.BEFORE_MARKUP)
    if language:
        _edit(text, inline.maths_edits(text.masked))
    _edit(text, inline.markup_edits(text.masked))
    if language:
        read = _READERS.get(language) or functools.partial(multilingual.read, language=language)
        _read_visible(text, read)


def _digit_reader(language: str) -> Callable[[str], str]:
    speller = {"en": spelling.SPELL, "zh": chinese.SPELL}.get(language)
    return speller.digits if speller else str


def _edit(text: AlignedText, edits: Iterable[inline.Edit]) -> None:
    for start, end, character in edits:
        if not character.strip():
            text.substitute(start, end, character)
            continue
        if end > start + 1:
            text.substitute(start + 1, end, "")
        text.replace_character(start, character)


def _read_visible(text: AlignedText, read: Callable[[AlignedText], None]) -> None:
    """Rules see the text as a reader would, so that "**5**  km" is one amount."""
    plain = text.masked.translate(_PLAIN_FORMS)
    kept, masked, is_silent = [], [""], False
    for at, (mask, words) in enumerate(zip(plain, text.spoken, strict=True)):
        if mask != SPAN_REST or words:
            is_silent = not words or words == _BLANK
        elif is_silent:
            continue
        mask = " " if words == _BLANK else mask
        if (words or mask == SPAN_REST) and not mask == masked[-1] == " ":
            kept.append(at)
            masked.append(mask)
    visible = AlignedText("", "".join(masked), [text.spoken[at] for at in kept])
    visible.masked = _MICRO.sub("µ", visible.masked)
    read(visible)

    masks = list(text.masked)
    for index, (at, words) in enumerate(zip(kept, visible.spoken, strict=True)):
        if words != text.spoken[at]:
            # A span takes in whatever was hidden inside it.
            start = kept[index - 1] + 1 if visible.masked[index] == SPAN_REST else at
            masks[start : at + 1] = visible.masked[index] * (at + 1 - start)
            text.spoken[start : at + 1] = [words] * (at + 1 - start)
    text.masked = "".join(masks)


def _rules_language(text: str, language: str) -> str:
    """The language whose rules apply, or "" for none."""
    if language not in ("en", "zh", ""):
        return language
    if _is_mainly_cjk(text, language):
        scripts = scripts_of(text)
        return "" if scripts["Kana"] or scripts["Hangul"] else "zh"
    letters = LONE_GREEK_LETTER.sub("", _SYLLABLE.sub("", text))
    if main_script(scripts_of(letters)) not in ("Latin", None):
        return ""
    if english_lead(text) >= 1:
        return "en"
    if english_lead(_NOT_PROSE.sub("", text)) > -1:
        return language
    return _SYMBOLS_ONLY if language == "en" else ""


def _is_mainly_cjk(text: str, language: str) -> bool:
    """Names are borrowed between languages, so they count for less than the words around them."""
    if not (syllables := len(_SYLLABLE.findall(text))):
        return False
    cjk = syllables + 4 * len(_CJK_GRAMMAR.findall(text))
    spaced = sum(2 if word.islower() else 1 for word in _SPACED_WORD.findall(text))
    weight = {"zh": _GIVEN_LANGUAGE_WEIGHT, "en": 1 / _GIVEN_LANGUAGE_WEIGHT}.get(language, 1)
    return cjk * weight > spaced
