"""Text to Kokoro's phonemes, in each language that it has voices for."""

import functools
from collections.abc import Sequence

import regex

from voxfleet_services.families.kokoro.alphabet import from_ipa
from voxfleet_services.families.kokoro.english import English
from voxfleet_services.families.kokoro.lexicon import load_lexicon
from voxfleet_services.tts import espeak
from voxfleet_services.tts.alignment import Phoneme, phonemise_words, split_words
from voxfleet_shared.speech import Pronunciation

_MARKS = regex.compile(r"(\s*(?:[;!?—…\"“”()«»।॥¿¡]|(?<!\d)[.,:]|[.,:](?!\d)|\s[-–]\s)+\s*)")
_AS_TRAINED = str.maketrans("«»।॥-–", "“”..——", "¿¡")
_CHINESE_MARKS = str.maketrans("《》「」『』【】·", "“”“”“”“” ")
_SPACE_BEFORE_MARK = regex.compile(r" (?=[;:,.!?…”)])|(?<=[“(]) ")


def phonemise(
    text: str, locale: str, pronunciations: Sequence[Pronunciation] = ()
) -> list[Phoneme]:
    words = split_words(text, pronunciations)
    if locale.startswith("en"):
        return English(load_lexicon(locale == "en-gb"), locale)(text, words)
    read = _mandarin if locale == "zh" else functools.partial(_by_espeak, locale)
    return phonemise_words(text, words, read, lambda ipa: from_ipa(ipa, locale))


def _by_espeak(locale: str, text: str) -> str:
    """Kokoro takes its intonation from punctuation, most of which espeak-ng would drop."""
    parts = _MARKS.split(text)
    parts[::2] = [from_ipa(espeak.to_ipa(locale, each), locale) for each in parts[::2]]
    parts[1::2] = [each.translate(_AS_TRAINED) for each in parts[1::2]]
    return " ".join("".join(parts).split())


def _mandarin(text: str) -> str:
    from voxfleet_services.families.kokoro import mandarin  # Its dictionaries take 90 MB.

    def in_english(other: str) -> str:
        return "".join(each.symbol for each in phonemise(other, "en-us"))

    return _SPACE_BEFORE_MARK.sub(
        "", mandarin.phonemise(text.translate(_CHINESE_MARKS), in_english)
    )
