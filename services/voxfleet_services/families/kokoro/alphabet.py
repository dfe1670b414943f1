"""From IPA to the symbols that Kokoro was trained on, where a diphthong or affricate is one."""

import functools
import re
import unicodedata

PRIMARY, SECONDARY = "ˈ", "ˌ"
VOWELS = frozenset("AIOQWYaeiouyæøœɐɑɒɔəɚɛɜɨɪʊʌᵻ")

_SPELLINGS = {
    **{"g": "ɡ", "'": PRIMARY, ":": "ː", "ɫ": "l", "ɬ": "l", "ɭ": "l", "ɦ": "h", "ħ": "h"},
    **{"ʍ": "w", "ɱ": "m", "ʀ": "ʁ", "ʐ": "ʒ", "ʑ": "ʒ", "ʏ": "y", "ʉ": "u", "ɵ": "ə", "ɘ": "ə"},
    **{"ɞ": "ɜ", "ɶ": "œ", "ɝ": "ɜɹ", "˞": "ɹ", "ɓ": "b", "ɗ": "d", "ʷ": "w", "ε": "ɛ"},
    **{"c\u0327": "ç", "aɪ": "I", "aʊ": "W", "eɪ": "A", "oʊ": "O", "ɔɪ": "Y"},
    **{"tʃ": "ʧ", "dʒ": "ʤ"},
}
_ENGLISH = {
    "ɚ": "əɹ",
    "r": "ɹ",
    "x": "k",
    "c\u0327": "k",
    "ɐ": "ə",
    "e": "ɛ",
    "ʲ": "",
    "\u0303": "",
}
_BY_LOCALE = {
    "en-us": _ENGLISH
    | {"əʊ": "O", "o": "ɔ", "oː": "ɔ", "ɒ": "ɑ", "a": "æ", "aː": "ɑ", "eː": "A", "ː": ""}
    | {"ɜː": "ɜɹ", "ɜːɹ": "ɜɹ", "ɜːr": "ɜɹ", "ɝː": "ɜɹ", "ɪə": "iə", "ɾ": "T", "ʔ": "t"},
    "en-gb": _ENGLISH
    | {"əʊ": "Q", "oʊ": "Q", "o": "ɔ", "æ": "a", "eə": "ɛː", "ɛə": "ɛː", "iə": "ɪə", "eː": "A"}
    | {"ɾ": "t", "ʔ": "t", "ᵻ": "ɪ"},
    "it": {"ts": "ʦ", "dz": "ʣ", "ss": "S"},
}
_JOINERS = re.compile("[\u0361\u035c\u200d‿./\\[\\]-]")
"""Ties, syllable breaks, and the brackets around a transcription."""
_SYLLABIC = re.compile("(.)\u0329")
_STRESS_BEFORE_ONSET = re.compile(f"([ˈˌ])([^ˈˌ {''.join(VOWELS)}]+)(?=[{''.join(VOWELS)}])")


def from_ipa(ipa: str, locale: str) -> str:
    """Takes espeak-ng's IPA or a user's. Symbols that Kokoro lacks may remain."""
    pattern, spellings = _rules(locale)
    ipa = _JOINERS.sub("", unicodedata.normalize("NFD", ipa))
    return _SYLLABIC.sub(r"ᵊ\1", stress_vowels(pattern.sub(lambda it: spellings[it[0]], ipa)))


def stress_vowels(ipa: str) -> str:
    """Dictionaries mark stress before the syllable, but espeak-ng and Kokoro before its vowel."""
    return _STRESS_BEFORE_ONSET.sub(r"\2\1", ipa)


@functools.cache
def _rules(locale: str) -> tuple[re.Pattern[str], dict[str, str]]:
    spellings = _SPELLINGS | _BY_LOCALE.get(locale, {})
    longest_first = sorted(spellings, key=len, reverse=True)
    return re.compile("|".join(map(re.escape, longest_first))), spellings
