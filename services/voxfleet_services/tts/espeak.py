"""The espeak-ng that comes with piper-tts."""

import functools
import re
import threading

from piper import espeakbridge
from piper.phonemize_espeak import ESPEAK_DATA_DIR

LOCK = threading.Lock()
"""espeak-ng has one voice and one buffer for the whole process. Hold this while Piper calls it."""

_LANGUAGE_SWITCH = re.compile(r"\([^)]*\)")
_COMMANDS = re.compile(r"[\x00-\x1f]|(?<=\[)\[")


def without_commands(text: str) -> str:
    """Control characters are commands to espeak-ng, and double brackets are phonemes to Piper."""
    return _COMMANDS.sub(" ", text)


def to_ipa(voice: str, text: str) -> str:
    """The text's phonemes, without its punctuation."""
    with LOCK:
        _initialise()
        espeakbridge.set_voice(voice)
        clauses = espeakbridge.get_phonemes(without_commands(text))
    return _LANGUAGE_SWITCH.sub("", " ".join(phonemes for phonemes, _, _ in clauses)).strip()


@functools.cache
def _initialise() -> None:
    espeakbridge.initialize(str(ESPEAK_DATA_DIR))
