"""Rewrites a transcript in a script's words, and lists where the two differ. All of it blocks."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from voxfleet_gateway.asr.alignment.annotations import (
    annotation_edges,
    find_annotations,
    unheard,
    without,
)
from voxfleet_gateway.asr.alignment.matching import match
from voxfleet_gateway.asr.alignment.timing import TimedWord, consecutive, time_unwritten, time_words
from voxfleet_gateway.asr.alignment.tokens import Boundary, Script, Tokenizer, speech_tokens
from voxfleet_gateway.asr.transcript import Mismatches, Passage, Transcript, Unscripted, Unspoken
from voxfleet_gateway.schemas.notices import WORDS_ESTIMATED, Notice
from voxfleet_shared.transcription import Interval, Word

_LINE_PAUSE_S = 0.2
"""A line's end with less of a pause may be only where the text was wrapped."""
_MIN_SHARE = 0.1
_CHANCE_WORDS = 20
"""Long texts that are unrelated still have a phrase or two in common."""
_QUOTED_CHARS, _QUOTED_PASSAGES = 40, 5
_UNRELATED = Notice(
    "text_not_found",
    "Little or none of the text is in the recording. Check that they belong together.",
)


def align(transcript: Transcript, text: str, phrases: Sequence[Interval] = ()) -> Transcript:
    """`phrases` are where the VAD found speech, in order."""
    aligner = _Aligner(transcript, text, phrases)
    mismatches = Mismatches(tuple(aligner.unspoken()), tuple(aligner.unscripted()))
    notices = [_unspoken_notice(mismatches.unspoken)] if mismatches.unspoken else []
    notices += [_estimated_notice(aligner.estimated)] if aligner.estimated else []
    return replace(
        transcript,
        passages=tuple(aligner.passages()),
        notices=(*transcript.notices, *notices, *[_UNRELATED] * aligner.is_unrelated),
        mismatches=mismatches,
    )


class _Aligner:
    def __init__(self, transcript: Transcript, text: str, phrases: Sequence[Interval]) -> None:
        self._seconds, self._script = transcript.seconds, Script(text, annotation_edges(text))
        self._heard = [word for passage in transcript.passages for word in passage.words]
        self._origins = [passage for passage in transcript.passages for _ in passage.words]
        tokenizer = Tokenizer(transcript.written_language or "en", (text, transcript.text))
        self._written = self._script.tokens(tokenizer)
        self._speech = speech_tokens(self._heard, tokenizer)
        self._matching = match(self._written, self._speech)
        annotations = [*find_annotations(self._script, self._written)]
        dropped = [*unheard(annotations, self._written, self._speech, self._matching)]
        self._places, self._written = without(self._written, dropped)
        """For each of the tokens that are left, its word of the script."""
        if dropped:
            self._matching = match(self._written, self._speech)
        self._timed = time_words(self._written, self._speech, self._heard, self._matching)
        shorter = min(len(self._places), len(self._heard))  # Either may be an excerpt.
        self.is_unrelated = len(self._timed) <= _MIN_SHARE * shorter
        self.estimated: list[TimedWord] = []
        if not self.is_unrelated:
            self.estimated = [*time_unwritten(self._written, self._timed, self._heard, phrases)]
            self._timed = sorted(self._timed + self.estimated)
        elif len(self._timed) < _CHANCE_WORDS:
            self._timed = []

    def passages(self) -> Iterator[Passage]:
        timed = self._timed
        starts = [
            at for at in range(len(timed)) if not at or self._breaks(timed[at - 1], timed[at])
        ]
        for first, stop in itertools.pairwise([*starts, len(timed)]):
            words, origin = (
                [*map(self._word, range(first, stop))],
                self._origins[timed[first].heard],
            )
            yield Passage(
                "".join(word.text for word in words),
                words[0].start,
                words[-1].end,
                tuple(words),
                language=origin.language,
                model=origin.model,
            )

    def _breaks(self, before: TimedWord, after: TimedWord) -> bool:
        boundary = self._written.boundaries[after.written]
        one, other = self._origins[before.heard], self._origins[after.heard]
        return (
            after.written > before.written + 1
            or boundary is Boundary.PARAGRAPH
            or (boundary is Boundary.LINE and after.start - before.end >= _LINE_PAUSE_S)
            or (one.language, one.model) != (other.language, other.model)
        )

    def _word(self, at: int) -> Word:
        """The model's probability is only true of the word that it wrote."""
        timed = self._timed[at]
        previous = self._places[self._timed[at - 1].written] if at else None
        written, heard = self._written.items[timed.written], self._speech.items[timed.heard]
        is_same = written.letters == heard.letters
        return Word(
            text=self._script.word(self._places[timed.written], previous),
            start=timed.start,
            end=timed.end,
            probability=self._heard[timed.heard].probability if is_same else None,
        )

    def unspoken(self) -> Iterator[Unspoken]:
        script, seconds = self._script, round(self._seconds, 3)
        ends = TimedWord(-1, 0, 0, 0), TimedWord(len(script), 0, seconds, seconds)
        timed = (it._replace(written=self._places[it.written]) for it in self._timed)
        for before, after in itertools.pairwise([ends[0], *timed, ends[1]]):
            if after.written > before.written + 1:
                offset = script.starts[before.written + 1]
                text = script.text[offset : script.ends[after.written - 1]]
                yield Unspoken(text, offset, before.end, max(before.end, after.start))

    def unscripted(self) -> Iterator[Unscripted]:
        scripted = self._matching.scripted if self._timed else ()
        for run in consecutive(at for at in range(len(self._heard)) if at not in scripted):
            words = self._heard[run.start : run.stop]
            yield Unscripted(
                "".join(it.text for it in words).strip(), words[0].start, words[-1].end
            )


def _estimated_notice(words: Sequence[TimedWord]) -> Notice:
    return Notice(
        WORDS_ESTIMATED.code,
        f"The model wrote nothing for some speech, first at {words[0].start:.1f} s, so the times "
        f"of {len(words):,} of the words are estimates.",
    )


def _unspoken_notice(passages: Sequence[Unspoken]) -> Notice:
    """Subtitles have no place for the passages, so the warning says how the first few begin."""

    def quote(passage: Unspoken) -> str:
        opening = " ".join(passage.text[:_QUOTED_CHARS].split())
        return f"{opening + '…' * (len(passage.text) > _QUOTED_CHARS)!r} at {passage.start:.1f} s"

    listed, others = ", ".join(map(quote, passages[:_QUOTED_PASSAGES])), passages[_QUOTED_PASSAGES:]
    more = f", and {len(others):,} more" if others else ""
    return Notice("text_unspoken", f"Some of the text was not spoken: {listed}{more}.")
