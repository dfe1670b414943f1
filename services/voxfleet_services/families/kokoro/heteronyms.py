"""Guesses a word's part of speech from its neighbours, to tell "a record" from "to record"."""

from collections.abc import Sequence


def tags_of(words: Sequence[str], at: int) -> tuple[str, ...]:
    return ()
