"""Word timestamps, and the grouping of timed words into segments."""

import itertools
import re
from collections.abc import Iterator, Sequence

import numpy as np

from voxfleet_shared.text import ends_clause, ends_sentence, split_words
from voxfleet_shared.transcription import Interval, Word

_MIN_WORD_S = 0.02
_PHRASE_MARGIN_S = 0.04
_EARLY_S = 0.2
_PAUSE_S = 0.25
"""A shorter one may be inside a word."""
_READ_IN_PARTS = re.compile(r"\d(?:\D?\d){4}|\d-\d|\w@\w")
"""A long number or an address is one word in writing, and its reader may pause within it."""
_PART_S = 0.3
"""About one digit. Less may be the edge of the word beside it."""
_SEGMENT_PAUSE_S = 1.0
_MAX_SEGMENT_S = 15.0
# A break scores the length of its pause, so these are in seconds too.
_CLAUSE_BONUS_S = 0.4
_IMBALANCE_PENALTY_S = 1.0


def fit_to_speech(
    words: Sequence[Word], phrases: Sequence[Interval], seconds: float
) -> list[Interval]:
    """Trim the pauses from a model's word times, since alignment gives every moment to some word.

    The times returned are in order, never empty, and within the window's `seconds`.
    """
    shortest = min(_MIN_WORD_S, seconds / max(1, len(words)))
    fitted, floor = [], 0.0
    for index, word in enumerate(words):
        start, end = _trim_word(word, phrases)
        if phrases and index < len(words) - 1 and _is_early(words, index, phrases):
            following = _trim_word(words[index + 1], phrases)[0]
            following = following if index else min(following, phrases[0][0] + _EARLY_S)
            if following - end > _EARLY_S:
                start, end = following - min(word.end - word.start, _EARLY_S), following
        ceiling = seconds - (len(words) - index - 1) * shortest
        start = min(max(start, floor), ceiling - shortest)
        floor = min(max(end, start + shortest), ceiling)
        fitted.append((start, floor))
    return fitted


def _trim_word(word: Word, phrases: Sequence[Interval]) -> Interval:
    """A word that spans a pause is in the later phrase, unless it ends a clause.

    Whisper gives a pause to the word after it, often with the tail of the phrase before.
    """
    if _READ_IN_PARTS.search(word.text) and len(parts := _parts_spoken(word, phrases)) > 1:
        first, last = parts[0][0] - _PHRASE_MARGIN_S, parts[-1][1] + _PHRASE_MARGIN_S
        return max(word.start, first), min(word.end, last)
    start = word.start
    if not (ends_clause(word.text) or ends_sentence(word.text, "")):
        for (_, stop), (resumed, _) in itertools.pairwise(phrases):
            if resumed - stop >= _PAUSE_S and start < stop and resumed < word.end:
                start = resumed - _PHRASE_MARGIN_S
    return _trim_to_phrase((start, word.end), phrases)


def _parts_spoken(word: Word, phrases: Sequence[Interval]) -> list[Interval]:
    return [
        (start, end)
        for start, end in phrases
        if min(end, word.end) - max(start, word.start) >= min(_PART_S, (end - start) / 2)
    ]


def _is_early(words: Sequence[Word], index: int, phrases: Sequence[Interval]) -> bool:
    """A transducer may emit a sentence's first word in the pause before it."""
    if not index:
        return words[0].end < phrases[0][0] - _PHRASE_MARGIN_S
    before, word, after = words[index - 1 : index + 2]
    middle = (word.start + word.end) / 2
    opens = ends_sentence(before.text, word.text) or ends_clause(before.text)
    closes = ends_sentence(word.text, after.text) or ends_clause(word.text)
    return opens and not closes and not any(start <= middle <= end for start, end in phrases)


def estimate_words(text: str, start: float, end: float) -> list[Word]:
    """Give each word time in proportion to its length, which is good enough for subtitles."""
    words = split_words(text.strip())
    lengths = [0, *itertools.accumulate(len(word.encode()) for word in words)]
    times = [start + (end - start) * length / lengths[-1] for length in lengths]
    spans = itertools.pairwise(times)
    return [Word(text=word, start=a, end=b) for word, (a, b) in zip(words, spans, strict=True)]


def skip_pauses(words: Sequence[Word], phrases: Sequence[Interval]) -> list[Word]:
    """Spread estimated words over the phrases alone, so that none falls in a pause."""
    spoken = np.cumsum([0, *(end - start for start, end in phrases)])
    evenly = np.array([(word.start, word.end) for word in words])
    shares = np.interp(evenly, (words[0].start, words[-1].end), (0, spoken[-1]))
    times = np.interp(shares, spoken.repeat(2)[1:-1], np.ravel(phrases)).tolist()
    trimmed = (_trim_to_phrase((start, end), phrases) for start, end in times)
    return [
        word.model_copy(update={"start": round(start, 3), "end": round(end, 3)})
        for word, (start, end) in zip(words, trimmed, strict=True)
    ]


def _trim_to_phrase(word: Interval, phrases: Sequence[Interval]) -> Interval:
    """Trim a word to the phrase that holds most of it. A word outside them all is left alone."""
    start, end = word
    margin = _PHRASE_MARGIN_S
    overlaps = [(max(start, a - margin), min(end, b + margin)) for a, b in phrases]
    best = max(overlaps, key=lambda overlap: overlap[1] - overlap[0], default=word)
    return best if best[0] < best[1] else word


def split_segments(words: Sequence[Word]) -> Iterator[Sequence[Word]]:
    """Split at the ends of sentences and at long pauses, and then whatever is still too long."""
    first = 0
    for stop, (word, following) in enumerate(itertools.pairwise(words), 1):
        is_long_pause = following.start - word.end >= _SEGMENT_PAUSE_S
        if is_long_pause or ends_sentence(word.text, following.text):
            yield from _split_long(words[first:stop])
            first = stop
    if words:
        yield from _split_long(words[first:])


def _split_long(words: Sequence[Word]) -> list[Sequence[Word]]:
    if len(words) == 1 or words[-1].end - words[0].start <= _MAX_SEGMENT_S:
        return [words]
    stop = best_break(words)
    return _split_long(words[:stop]) + _split_long(words[stop:])


def best_break(words: Sequence[Word]) -> int:
    """Where to split two or more words: near the middle, at a pause or a comma if there is one."""
    ends = list(itertools.accumulate(len(word.text) for word in words))

    def score(stop: int) -> float:
        before, after = words[stop - 1], words[stop]
        off_centre = abs(2 * ends[stop - 1] / ends[-1] - 1)
        bonus = _CLAUSE_BONUS_S if ends_clause(before.text) else 0
        return after.start - before.end + bonus - _IMBALANCE_PENALTY_S * off_centre

    return max(range(1, len(words)), key=score)
