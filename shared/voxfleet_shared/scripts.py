"""Facts about writing systems."""

import functools
import re
import unicodedata
from collections import Counter

_UNSPACED = re.compile(
    "["
    "\u0e00-\u0fff"  # Thai, Lao, Tibetan
    "\u1000-\u109f"  # Myanmar
    "\u1780-\u17ff"  # Khmer
    "\u2e80-\u312f"  # CJK radicals and punctuation, kana, Bopomofo
    "\u31a0-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"  # Han
    "\uff00-\uff9f"  # Full-width forms
    "]"
)
# Unicode begins the name of a letter with its script, which has another name only in these.
_SCRIPT_NAMES = {"Cjk": "Han", "Hiragana": "Kana", "Katakana": "Kana"}


def is_unspaced(character: str) -> bool:
    """Whether the character belongs to a script that puts no spaces between words."""
    return bool(_UNSPACED.match(character))


def words_of(text: str) -> list[str]:
    """They join to make the text. Without spaces, a word is a letter with its marks."""
    words: list[str] = []
    for character in text.strip():
        previous = words[-1][-1] if words else ""
        apart = character.isspace() or (
            unicodedata.category(character)[0] in "LN"
            and (is_unspaced(character) or is_unspaced(previous))
        )
        if not words or (apart and not previous.isspace()):
            words.append("")
        words[-1] += character
    return words


def scripts_of(text: str) -> Counter[str]:
    """How many letters each script has: "Latin", "Han", "Kana", "Hangul", "Cyrillic" and so on."""
    return Counter(filter(None, map(_script_of, text)))


@functools.lru_cache(maxsize=8192)
def _script_of(character: str) -> str | None:
    # Full-width and styled letters count as the plain ones. Modifiers have no one script.
    letter = unicodedata.normalize("NFKC", character)[0]
    if not (character.isalpha() and letter.isalpha()) or unicodedata.category(letter) == "Lm":
        return None
    name = unicodedata.name(letter, "Unknown").split()[0].title()
    return _SCRIPT_NAMES.get(name, name)
