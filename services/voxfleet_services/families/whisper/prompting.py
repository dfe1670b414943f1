"""Lets a prompt decide how words are written, but not which words were said.

Whisper takes its prompt for the speech before the window. If the window holds the same words, it
skips them, doubles them or invents others. So a window is decoded with and without the prompt, and
the two texts are compared word by word.
"""

import string
import unicodedata
from collections.abc import Sequence
from difflib import SequenceMatcher

from voxfleet_shared.text import is_unspaced
from voxfleet_shared.transcription import Word, spoken_length

_MAX_TERM_WORDS, _MAX_FILLER_WORDS = 3, 2
_MAX_LENGTH_RATIO = 2
_MIN_SIMILARITY = 0.7


def unheard_words(plain: str, prompt: str) -> str:
    """A prompt of only the words that `plain` lacks, which cannot be taken for the same speech."""
    heard = set(map(_letters, plain.split()))
    words = (word.strip(string.punctuation) for word in prompt.split() if not is_unspaced(word[0]))
    unheard = dict.fromkeys(word for word in words if word and _letters(word) not in heard)
    return ", ".join(unheard) + "." if unheard else ""


def merge_prompted(plain: Sequence[Word], prompted: Sequence[Word], prompt: str) -> list[Word]:
    """The `prompted` words, except where they are not another way to write the `plain` ones."""
    a, b = ([_letters(word.text) for word in words] for words in (plain, prompted))
    blocks = SequenceMatcher(None, a, b, autojunk=False).get_opcodes()
    merged: list[Word] = []
    prompt, restored, previous_was_equal = _letters(prompt), False, False
    for tag, start, stop, first, last in blocks:
        heard, written = plain[start:stop], prompted[first:last]
        # The words beside a restored part come with it, for their capitals and punctuation.
        if tag == "equal":
            merged += [heard[0] if restored else written[0], *written[1:]]
        elif restored := not _is_respelling(heard, written, prompt):
            if previous_was_equal:
                merged[-1] = plain[start - 1]
            merged += heard
        else:
            merged += written
        previous_was_equal = tag == "equal"
    return merged


def _is_respelling(heard: Sequence[Word], written: Sequence[Word], prompt: str) -> bool:
    before, after = (_letters("".join(word.text for word in each)) for each in (heard, written))
    if not after:
        return False
    if not before:  # A prompt with fillers, such as "um," asks for them to be kept.
        return len(written) <= _MAX_FILLER_WORDS and written[-1].text[-1] == "," and after in prompt
    shorter, longer = sorted(map(spoken_length, (before, after)))
    as_long = longer <= _MAX_LENGTH_RATIO * shorter
    if max(len(heard), len(written)) <= _MAX_TERM_WORDS:
        return as_long or after in prompt
    if is_unspaced(after[0]) and len(before) == len(after):  # Homophones, or the other script.
        return True
    if _scripts(before) != _scripts(after):
        return as_long
    return SequenceMatcher(None, before, after, autojunk=False).ratio() >= _MIN_SIMILARITY


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))


def _scripts(letters: str) -> set[str]:
    """Such as LATIN, CYRILLIC and DIGIT."""
    return {unicodedata.name(letter, "").partition(" ")[0] for letter in letters}
