"""Mandarin to Kokoro's phonemes, as in training: words by jieba, and syllables through pinyin."""

import functools
from collections.abc import Callable

import regex
import rjieba
from misaki.transcription import pinyin_to_ipa
from pypinyin import Style, lazy_pinyin
from unicode_rbnf import RbnfEngine

from voxfleet_services.families.kokoro.alphabet import from_ipa

_HAN = regex.compile(r"(\p{Han}+)")
_NUMBER = regex.compile(
    r"(?P<whole>\d+(?:,\d{3})*)(?:\.(?P<fraction>\d+))?(?P<percent>[%％])?(?=(?P<year>年)?)"
)
_DIGITS = "零一二三四五六七八九"
_MAX_NUMBER_DIGITS = 12


def phonemise(text: str, other: Callable[[str], str]) -> str:
    """`other` reads whatever is not Chinese."""
    parts = _HAN.split(_NUMBER.sub(_number, text))
    parts[::2] = map(other, parts[::2])
    parts[1::2] = [" ".join(map(_word, rjieba.cut(each, False))) for each in parts[1::2]]
    return " ".join(filter(None, parts))


def _word(word: str) -> str:
    syllables = lazy_pinyin(word, Style.TONE3, errors="ignore", neutral_tone_with_five=True)
    return "".join(map(_syllable, syllables))


@functools.cache
def _syllable(pinyin: str) -> str:
    try:
        return from_ipa("".join(pinyin_to_ipa(pinyin)[0]), "zh")
    except (KeyError, ValueError):  # A few rare characters have readings outside standard pinyin.
        return from_ipa(pinyin.rstrip("12345"), "zh")


def _number(match: regex.Match[str]) -> str:
    def by_digit(digits: str) -> str:
        return "".join(_DIGITS[int(each)] for each in digits)

    whole = match["whole"].replace(",", "")
    is_code = len(whole) > _MAX_NUMBER_DIGITS or not int(whole[0])
    if is_code or (match["year"] and len(match["whole"]) == 4):
        spoken = by_digit(whole)
    else:
        spoken = _engine().format_number(int(whole)).text.replace("〇", "零")
    spoken += f"点{by_digit(match['fraction'])}" if match["fraction"] else ""
    return f"百分之{spoken}" if match["percent"] else spoken


@functools.cache
def _engine() -> RbnfEngine:
    return RbnfEngine.for_language("zh")
