"""Groups tokens into timed words."""

import codecs
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from voxfleet_shared.text import is_unspaced, is_word_boundary
from voxfleet_shared.transcription import Word

_OPENING = ("Ps", "Pi")


@dataclass
class _Piece:
    text: str
    first: int
    stop: int
    spoken_stop: int
    """Leaves out trailing punctuation, which would take up the pause after a word."""


def timed_words(
    tokens: Sequence[int], spellings: Sequence[bytes], boundaries: Sequence[float]
) -> list[Word]:
    """`spellings` are the tokens' bytes, and token n lasts from boundary n to the next."""
    words: list[_Piece] = []
    for piece in _whole_characters(spellings):
        if not words or _starts_word(words[-1].text, piece.text):
            words.append(piece)
            continue
        word = words[-1]
        word.text += piece.text
        word.stop = piece.stop
        if _is_spoken(piece.text):
            word.spoken_stop = piece.stop
    return [
        Word(
            text=word.text,
            start=boundaries[word.first],
            end=boundaries[word.spoken_stop],
            tokens=tuple(tokens[word.first : word.stop]),
        )
        for word in words
    ]


def _whole_characters(spellings: Sequence[bytes]) -> Iterator[_Piece]:
    """The shortest runs of tokens that do not end inside a character."""
    decoder = codecs.getincrementaldecoder("utf-8")(errors="ignore")
    text, first = "", 0
    for stop, spelling in enumerate(spellings, 1):
        text += decoder.decode(spelling)
        if text and (not decoder.getstate()[0] or stop == len(spellings)):
            yield _Piece(text, first, stop, stop)
            text, first = "", stop


def _starts_word(word: str, piece: str) -> bool:
    """Beyond the usual rule, an opening bracket joins the next word, and a unit its number."""
    before, after = word[-1], piece[0]
    if before.isspace() or unicodedata.category(before) in _OPENING:
        return after.isspace() and bool(word.strip())
    if unicodedata.category(after) in _OPENING:
        return is_unspaced(before) or is_unspaced(after)
    return is_word_boundary(before, after) and not (before.isdigit() and after.isalpha())


def _is_spoken(text: str) -> bool:
    return any(unicodedata.category(character)[0] not in "PZ" for character in text)
