"""From IPA to the symbols that Kokoro was trained on, where a diphthong or affricate is one."""

import functools
import re

from voxfleet_services.tts.ipa import espeak_style

PRIMARY, SECONDARY = "ˈ", "ˌ"
VOWELS = frozenset("AIOQWYaeiouyæøœɐɑɒɔəɚɛɜɨɪʊʌᵻ")

_SPELLINGS = {
    **{"aɪ": "I", "aʊ": "W", "eɪ": "A", "oʊ": "O", "ɔɪ": "Y", "tʃ": "ʧ", "dʒ": "ʤ", "c\u0327": "ç"},
    # The nearest that it has.
    **dict(zip("ɬɭɦħʍɱʀʐʑʏʉɵɘɞɶɓɗʷε", "llhhwmʁʒʒyuəəɜœbdwɛ", strict=True)),
}
_ENGLISH = {
    "x": "k",
    "c\u0327": "k",
    "ɐ": "ə",
    "eː": "A",
    "o": "ɔ",
    "ʔ": "t",
    "ʲ": "",
    "\u0303": "",
}
_BY_LOCALE = {
    "en-us": _ENGLISH
    | {"ɚ": "əɹ", "aː": "ɑ", "ː": "", "ɜː": "ɜɹ", "ɜːɹ": "ɜɹ", "ɪə": "iə", "ɾ": "T"},
    "en-gb": _ENGLISH | {"əʊ": "Q", "eə": "ɛː", "ɛə": "ɛː", "iə": "ɪə"},
    "it": {"ts": "ʦ", "dz": "ʣ", "ss": "S"},
    "zh": {"tɕ": "ʨ", "ʈʂ": "ꭧ", "ts": "ʦ", "ɻ\u0329": "ɨ", "ɹ\u0329": "ɨ"}
    | {"˧˩˧": "↓", "˧˥": "↗", "˥˩": "↘", "˥": "→"},
}
_SYLLABIC = re.compile("(.)\u0329")


def from_ipa(ipa: str, locale: str) -> str:
    """Takes espeak-ng's IPA or a user's. Symbols that Kokoro lacks may remain."""
    pattern, spellings = _rules(locale)
    ipa = espeak_style(ipa, locale)
    return _SYLLABIC.sub(r"ᵊ\1", pattern.sub(lambda it: spellings[it[0]], ipa))


@functools.cache
def _rules(locale: str) -> tuple[re.Pattern[str], dict[str, str]]:
    spellings = _SPELLINGS | _BY_LOCALE.get(locale, {})
    longest_first = sorted(spellings, key=len, reverse=True)
    return re.compile("|".join(map(re.escape, longest_first))), spellings
