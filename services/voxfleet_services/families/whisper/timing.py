"""Word timestamps: aligns tokens to audio by DTW, and groups them in words."""

import codecs
import math
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from voxfleet_shared.text import is_unspaced, is_word_boundary
from voxfleet_shared.transcription import Word

_OPENING = ("Ps", "Pi")
"""The Unicode categories of opening brackets and quotes."""


def dtw(costs: NDArray[np.floating]) -> list[int]:
    """Dynamic time warping: the column at which the cheapest path enters each row.

    The path goes from corner to corner, moving right, down or both. Within a row it only moves
    right, so with running sums a whole row is solved at once.
    """
    sums = np.cumsum(costs, axis=1, dtype=np.float64)
    totals, entries = [sums[0]], []
    for row, row_sums in zip(costs[1:], sums[1:], strict=True):
        arrival = np.minimum(totals[-1], np.concatenate([[np.inf], totals[-1][:-1]]))
        entries.append(arrival - (row_sums - row))
        totals.append(np.minimum.accumulate(entries[-1]) + row_sums)
    columns, column = [], costs.shape[1] - 1
    for entry, above in zip(entries[::-1], totals[-2::-1], strict=True):
        columns.append(column := int(entry[: column + 1].argmin()))
        if column and above[column - 1] < above[column]:
            column -= 1
    return [0, *reversed(columns)]


@dataclass
class _TokenRun:
    text: str
    first: int
    stop: int
    spoken_stop: int
    """Leaves out trailing punctuation, which would take up the pause after a word."""


def group_into_words(
    tokens: Sequence[int],
    token_bytes: Sequence[bytes],
    boundaries: Sequence[float],
    probabilities: Sequence[float] = (),
) -> list[Word]:
    """Token n lasts from boundary n to the next. `probabilities` are the tokens', if known."""
    words: list[_TokenRun] = []
    for piece in _whole_characters(token_bytes):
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
            probability=(
                math.prod(probabilities[word.first : word.spoken_stop]) if probabilities else None
            ),
        )
        for word in words
    ]


def _whole_characters(token_bytes: Sequence[bytes]) -> Iterator[_TokenRun]:
    """The shortest runs of tokens that do not end inside a character."""
    decoder = codecs.getincrementaldecoder("utf-8")(errors="ignore")
    text, first = "", 0
    for stop, data in enumerate(token_bytes, 1):
        text += decoder.decode(data)
        if text and (not decoder.getstate()[0] or stop == len(token_bytes)):
            yield _TokenRun(text, first, stop, stop)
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
