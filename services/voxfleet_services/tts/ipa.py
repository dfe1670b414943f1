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


def espeak_style(ipa: str, is_english: bool) -> str:
    """Stress is marked before the vowel, not the syllable. English dictionaries write ɹ as r."""
    ipa = unicodedata.normalize("NFD", " ".join(ipa.split())).translate(_SPELLINGS)
    ipa = ipa.replace("r", "ɹ") if is_english else ipa
    return _STRESS_BEFORE_ONSET.sub(r"\2\1", ipa).replace("ːː", "ː")
