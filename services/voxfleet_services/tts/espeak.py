"""The espeak-ng that comes with piper-tts."""

import functools
import re
import threading

from piper import PhonemeType, PiperConfig, PiperVoice, espeakbridge

LOCK = threading.Lock()
"""espeak-ng has one voice and one buffer for the whole process. Hold this while Piper calls it."""

_LANGUAGE_SWITCH = re.compile(r"\([^)]*\)")
_COMMANDS = re.compile(r"[\x00-\x1f]|(?<=\[)\[")
"""Control characters are commands to espeak-ng, and double brackets are phonemes to Piper."""
# It drops the end of a word or a clause whose phonemes overflow its buffer.
_LONG_NUMBER = re.compile(r"\d{16,}")
_MANY_DIGITS = re.compile(r"\d(?:[^\d,;:!?]*+\d){39}\w*+(?=\s)")
_LONG_WORD = re.compile(r"[A-Za-z\u00c0-\u052f]{64}")


def readable(text: str) -> str:
    """The text in a form of which espeak-ng reads all, and obeys none."""
    text = _LONG_NUMBER.sub(lambda match: " ".join(match[0]), _COMMANDS.sub(" ", text))
    return _LONG_WORD.sub(r"\g<0> ", _MANY_DIGITS.sub(r"\g<0>,", text))


def to_ipa(voice: str, text: str) -> str:
    """The text's phonemes, without its punctuation."""
    with LOCK:
        _initialise()
        espeakbridge.set_voice(voice)
        clauses = espeakbridge.get_phonemes(readable(text))
    return _LANGUAGE_SWITCH.sub("", " ".join(phonemes for phonemes, _, _ in clauses)).strip()


@functools.cache
def _initialise() -> None:
    """Have Piper do it, which does it once. A second time would free data that is still in use."""
    config = PiperConfig(0, 1, 0, "en", phoneme_id_map={}, phoneme_type=PhonemeType.ESPEAK)
    PiperVoice(None, config).phonemize("")
