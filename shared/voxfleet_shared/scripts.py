"""Facts about writing systems."""

import re
import unicodedata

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
