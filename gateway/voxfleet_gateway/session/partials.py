"""Partial results: which words of an open turn to emit, and how much audio the next pass needs.

Clients append each partial result, so an emitted word is never taken back, and its audio is not
needed again. A pass covers only what follows the emitted words, and a little context.
"""

import itertools
import operator
from collections.abc import Sequence
from difflib import SequenceMatcher

from voxfleet_gateway.asr.transcript import Transcript
from voxfleet_gateway.session.events import EventSink, PartialTranscript
from voxfleet_shared.text import is_unspaced, split_words

_CONTEXT_S = 0.7
_MAX_PENDING_S = 1.5
"""A word with this much audio after it is emitted even if passes disagree."""
_MAX_KEPT_S = 5
"""A model may skip words in one pass, so audio without text is tried again until it is this old."""
_TIME_ERROR_S = 0.5
"""How far two passes may disagree on when a word was said."""
_MATCHED_LETTERS = 12
_MIN_DRIFT_WORDS, _DRIFT_SHARE, _MAX_DRIFT_WORDS = 8, 0.1, 100
"""How far two transcripts of the same audio may differ in their count of words."""
_DRIFT_COST, _CHANCE_MATCH = 0.3, 0.55
"""What the largest drift costs, and what unrelated words may score. A perfect match scores 1."""
_MIN_MATCHED_LETTERS = 2
_SAME_END_BONUS = 1.2
"""A match that is off by one short word would otherwise score nearly as well."""


class PartialResults:
    """Times are seconds on the call's clock."""

    def __init__(self, events: EventSink, item_id: str, part_index: int = 0) -> None:
        self.item_id = item_id
        self.part_index = part_index
        self.next_start_s = 0.0
        """Where the next pass may start."""
        self._events = events
        self._final_count = 0
        """How many words of the turn's final text have been emitted or stood in for."""
        self._emitted: list[str] = []
        """The words emitted since those."""
        self._emitted_until_s = 0.0
        self._last_letter = ""
        self._pending: list[str] = []
        """The last pass's words that it did not emit, normalised."""

    def add_pass(self, transcript: Transcript, start_s: float, is_tail: bool) -> None:
        """Emit the words that two passes agree on. A tail lacks the start of its segment."""
        timed = [
            (text, start_s + word.start, start_s + word.end)
            for passage in transcript.passages
            for word in passage.words
            for text in split_words(word.text)
        ]
        words = [text for text, _, _ in timed]
        if is_tail:  # A later word only resembles an emitted one: the speaker has said it again.
            middles = [(start + end) / 2 - self._emitted_until_s for _, start, end in timed]
            early = words[: sum(middle < _TIME_ERROR_S for middle in middles)]
            first = _end_of(self._emitted, early, sum(middle < 0 for middle in middles))
        else:
            first = _end_of(self._emitted, words, len(self._emitted))
        new = [_normalise(word) for word in words[first:-1]]  # The last may be only half said.
        agreed = sum(itertools.takewhile(bool, map(operator.eq, new, self._pending)))
        end_s = start_s + transcript.seconds
        stop = max(first + agreed, sum(end <= end_s - _MAX_PENDING_S for _, _, end in timed))
        if new or stop > first:
            self._pending = new[stop - first :]
        if stop > first:
            self._emit(words, first, stop)
            self._emitted_until_s = timed[stop - 1][2]
        if not any(passage.words_estimated for passage in transcript.passages):
            self.next_start_s = self._emitted_until_s - _CONTEXT_S
            if self.next_start_s < end_s - _MAX_KEPT_S:  # Half an emitted word would seem new.
                self.next_start_s = max(self._emitted_until_s + _CONTEXT_S, end_s - _MAX_KEPT_S)

    def add_final(self, text: str) -> None:
        """Emit the rest of the final text of the turn, or of all its closed segments."""
        words = split_words(text)[self._final_count :]
        self._emit(words, _end_of(self._emitted, words, len(self._emitted)), len(words))
        self._final_count += len(words)
        self._emitted, self._pending = [], []

    def _emit(self, words: Sequence[str], first: int, stop: int) -> None:
        if not (text := "".join(words[first:stop])):
            return
        if first == 0:  # A transcript's first word does not know what it follows.
            text, last = text.lstrip(), self._last_letter
            text = text if not last or (is_unspaced(last) and is_unspaced(text[0])) else f" {text}"
        self._emitted += words[first:stop]
        self._last_letter = text[-1]
        self._events.put(PartialTranscript(self.item_id, self.part_index, text))


def _end_of(emitted: Sequence[str], words: Sequence[str], expected: int) -> int:
    """How many of `words` are already emitted. They may be spelt or split differently there."""

    def ending(of: Sequence[str], stop: int) -> str:
        return _normalise("".join(of[max(0, stop - _MATCHED_LETTERS) : stop]))[-_MATCHED_LETTERS:]

    def score(stop: int) -> float:
        found = ending(words, stop)
        match = _CHANCE_MATCH
        if len(found) >= min(_MIN_MATCHED_LETTERS, len(last)):  # A tail may start within `last`.
            ratio = SequenceMatcher(None, last[-len(found) :], found).ratio()
            ends_alike = found.endswith(last[-_MIN_MATCHED_LETTERS:])
            match = max(match, ratio * (_SAME_END_BONUS if ends_alike else 1))
        return match - _DRIFT_COST * abs(stop - expected) / drift

    expected = min(expected, len(words))
    if not (last := ending(emitted, len(emitted))):
        return expected
    drift = min(_MIN_DRIFT_WORDS + int(_DRIFT_SHARE * expected), _MAX_DRIFT_WORDS)
    return max(range(max(0, expected - drift), min(len(words), expected + drift) + 1), key=score)


def _normalise(text: str) -> str:
    return "".join(filter(str.isalnum, text)).casefold()
