"""Rewrites the IPA of dictionaries and SSML as espeak-ng writes it, which the models learnt."""

import re
import unicodedata

_VOWELS = "aeiouyæøœɶɐɑɒɔɘəɚɛɜɝɞɤɨɪɯɵʉʊʌʏᵻ"
_SPELLINGS = str.maketrans(
    {"g": "ɡ", "'": "ˈ", ",": "ˌ", ":": "ː", "ɫ": "l", "ɝ": "ɜː", "˞": "ɹ"}
    | {"ʧ": "tʃ", "ʤ": "dʒ", "ʦ": "ts", "ʣ": "dz"}
    # Ties, syllable breaks, and the brackets around a transcription.
    | dict.fromkeys("\u0361\u035c\u032f\u200d‿./[]()-")
)
_STRESS_BEFORE_ONSET = re.compile(rf"([ˈˌ])([^ˈˌ\s{_VOWELS}]+)(?=[{_VOWELS}])")
_UNMARKED_LONG_VOWEL = re.compile("(?<=[ˈˌ])([iuɑɔɜ])(?![ːɪə])")
# A model has learnt only the vowels of its own accent.
_ENGLISH = {"r": "ɹ", "e(?![ɪəː])": "ɛ"}
_AMERICAN = _ENGLISH | {"əʊ": "oʊ", "ɒ": "ɑː", "a(?![ɪʊː])": "æ"}
_BRITISH = _ENGLISH | {"oʊ": "əʊ", "æ": "a", "ɚ": "ə", "ɾ": "t", "ᵻ": "ɪ"}


def espeak_style(ipa: str, voice: str) -> str:
    """As espeak-ng's `voice` would write it, with stress before the vowel and not the syllable."""
    ipa = unicodedata.normalize("NFD", " ".join(ipa.split())).translate(_SPELLINGS)
    ipa = _STRESS_BEFORE_ONSET.sub(r"\2\1", ipa)
    if voice.partition("-")[0] == "en":
        for pattern, spelling in (_AMERICAN if voice.startswith("en-us") else _BRITISH).items():
            ipa = re.sub(pattern, spelling, ipa)
        ipa = _UNMARKED_LONG_VOWEL.sub(r"\1ː", ipa)
    return ipa.replace("ːː", "ː")
