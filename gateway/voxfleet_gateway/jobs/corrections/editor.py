"""Applies edits to a transcript's passages, from which every format is written."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from voxfleet_gateway.asr.transcript import Passage, Transcript
from voxfleet_gateway.jobs.corrections import selection
from voxfleet_gateway.jobs.corrections.selection import Replacement, WordRange
from voxfleet_gateway.jobs.corrections.timing import (
    USUAL_WORD_S,
    PlacedWord,
    put_in_order,
    retime,
    spread_words,
)
from voxfleet_gateway.schemas.corrections import Edit
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.text import ends_sentence, is_unspaced, split_words
from voxfleet_shared.transcription import Interval, Word
from voxfleet_shared.validation import describe_unknown

_MAX_MATCHES = 20_000
_MAX_WORDS_READ = 500_000
"""Per request, as are the matches. Each edit counts the words of the passages that it touches,
and the matches that `whole_words` rules out."""
_MAX_ADDED_CHARS = 100_000
"""Per request."""
_MAX_PASSAGE_CHARS = 10_000
"""About ten minutes of speech. Cutting a passage into cues takes more than linear time."""
_MAX_SPEAKERS = 256
_MAX_JOINED_PAUSE_S = 1.0


def apply_edits(
    transcript: Transcript, edits: Sequence[Edit], labels: Mapping[str, str] = {}
) -> Transcript:
    """Each edit sees the result of the one before. `labels` gives the label that a name means."""
    editor = _Editor(transcript, labels)
    for index, edit in enumerate(edits):
        try:
            editor.apply(edit)
        except InvalidRequestError as error:
            raise InvalidRequestError(f"edits[{index}]: {error.message}", param="edits") from None
    edited = replace(transcript, passages=tuple(editor.passages))
    if len(edited.speakers) > max(_MAX_SPEAKERS, len(transcript.speakers)):
        raise InvalidRequestError(f"A transcript may have {_MAX_SPEAKERS} speakers.", param="edits")
    return edited


class _Editor:
    """Between edits, every passage has words, which join to make its text."""

    def __init__(self, transcript: Transcript, labels: Mapping[str, str]) -> None:
        self.passages = [_with_words(each) for each in transcript.passages if each.text.strip()]
        self._transcript, self._labels = transcript, labels
        self._matches = self._words_read = self._added_chars = 0

    def apply(self, edit: Edit) -> None:
        if edit.find is not None:
            self._find_and_replace(edit, edit.find, edit.replace or "")
            moved: Collection[int] = ()
        else:
            moved = self._edit_period(edit)
        self.passages = _tidy(self.passages, set(moved))

    def _find_and_replace(self, edit: Edit, old: str, new: str) -> None:
        text = "".join(each.text for each in self.passages)
        found = list(selection.find_all(text, old, bool(edit.ignore_case), bool(edit.whole_words)))
        matches = [each for each in found if each]
        self._words_read += len(found) - len(matches)
        self._matches += len(matches)
        self._added_chars += len(matches) * max(len(new) - len(old), 0)
        if self._matches > _MAX_MATCHES or self._added_chars > _MAX_ADDED_CHARS:
            limit = f"{_MAX_MATCHES:,} matches, and so add {_MAX_ADDED_CHARS:,} characters"
            raise InvalidRequestError(f"A request may replace {limit}.")
        changes = list(selection.replacements(self.passages, text, matches, new))
        self._count_words({each.passage for change in changes for each in change.ranges})
        self._rewrite(changes)

    def _edit_period(self, edit: Edit) -> list[int]:
        """Return the passages that are new, or that have another speaker."""
        seconds = round(self._transcript.seconds, 3)
        start, end = period = edit.start or 0, min(edit.end or 0, seconds)
        if start > seconds:
            raise InvalidRequestError(f"It starts after the recording's end, at {seconds:g} s.")
        speaker, by = self._label(edit.speaker), self._label(edit.spoken_by)
        if by and by not in (known := {it.speaker: None for it in self.passages if it.speaker}):
            raise InvalidRequestError(describe_unknown("speaker", by, known))
        near = selection.passages_during(self.passages, period, by)
        self._count_words(near)
        ranges, text = selection.words_during(self.passages, near, period), edit.text
        if not ranges:
            if not (text and text.strip()):
                raise InvalidRequestError(f"There are no words from {start:g} s to {end:g} s.")
            if start == end:  # It names only the place, so the words take any pause there.
                reach = USUAL_WORD_S * len(split_words(text)) / 2
                period = max(start - reach, 0), min(end + reach, seconds)
                near = selection.passages_during(self.passages, period, by)
            room = self._room(near, period, ((start + end) / 2,) * 2)
            added = [self._insert(text.strip(), room, near, by)]
            return [it.passage for it in (self._reassign(added, speaker) if speaker else added)]
        room = self._room(near, period, selection.span_of(self.passages, ranges))
        if speaker:
            ranges = self._reassign(ranges, speaker)
        if text is not None:
            self._rewrite([Replacement(ranges, self._join_up(ranges, text.strip()))], room)
        return [each.passage for each in ranges if speaker]

    def _label(self, speaker: str | None) -> str | None:
        return speaker and self._labels.get(speaker, speaker)

    def _count_words(self, passages: Iterable[int]) -> None:
        self._words_read += sum(len(self.passages[at].words) for at in passages)
        if self._words_read > _MAX_WORDS_READ:
            limit = f"{_MAX_WORDS_READ:,} words in all"
            raise InvalidRequestError(f"A request's edits may cover {limit}: send several.")

    def _room(self, near: Sequence[int], period: Interval, span: Interval) -> Interval:
        """The period, as far as no word outside the selected `span` takes it up."""
        start, end = span
        words = [word for at in near for word in self.passages[at].words]
        low = max([period[0], *(word.end for word in words if word.start < start)])
        high = min([period[1], *(word.start for word in words if word.end > end)])
        return min(low, start), max(high, end)

    def _rewrite(self, changes: Sequence[Replacement], room: Interval | None = None) -> None:
        touched = {each.passage for change in changes for each in change.ranges}
        words = {at: list(self.passages[at].words) for at in touched}
        for ranges, text in reversed(changes):  # From the end, so that the indexes stay true.
            old = [PlacedWord(at, word) for at, a, b in ranges for word in words[at][a:b]]
            new = defaultdict(list)
            for at, word in retime(old, text, room or selection.span_of(self.passages, ranges)):
                new[at].append(word)
            for at, first, stop in ranges:
                words[at][first:stop] = new[at]
        for at, each in words.items():
            self.passages[at] = _reworded(self.passages[at], each)

    def _insert(self, text: str, room: Interval, near: Sequence[int], by: str | None) -> WordRange:
        """Add speech that was missed: to the passage around it, or else as one of its own."""
        start, end = room
        for at in near:
            words = self.passages[at].words
            first = sum(word.start < start for word in words)
            has_no_room = words[0].start <= start == end <= words[-1].end
            if 0 < first < len(words) or has_no_room:
                break
        else:
            at, first = sum(each.words[0].start < start for each in self.passages), 0
            self.passages.insert(at, self._empty_passage(room, by))
        new = spread_words(self._join_up([WordRange(at, first, first)], text), start, end)
        words = self.passages[at].words
        self.passages[at] = _reworded(self.passages[at], [*words[:first], *new, *words[first:]])
        return WordRange(at, first, first + len(new))

    def _empty_passage(self, room: Interval, speaker: str | None) -> Passage:
        """It has the language of the nearest passage, and by default its speaker."""
        empty = Passage("", *room, (), language=self._transcript.written_language or "")
        nearest = min(
            [it for it in self.passages if it.speaker] or self.passages,
            key=lambda it: max(it.words[0].start - room[1], room[0] - it.words[-1].end),
            default=empty,
        )
        return replace(
            empty,
            speaker=speaker or nearest.speaker,
            language=nearest.language,
            model=nearest.model,
        )

    def _join_up(self, ranges: Sequence[WordRange], text: str) -> str:
        """Return `text` with the space that it needs, and give one to the word after it."""
        old = "".join(word.text for at, a, b in ranges for word in self.passages[at].words[a:b])
        (head, first, _), (tail, _, stop) = ranges[0], ranges[-1]
        earlier = self.passages[head].words[:first] or (
            self.passages[head - 1].words if head else ()
        )
        before = earlier[-1].text if earlier else ""
        if text:
            pair = old.lstrip()[:1], text[0]
            is_alike = pair[0] == pair[1] or all(map(is_unspaced, pair))
            text = (
                " " * (old[0] == " " if is_alike else _needs_space(before, text, not first)) + text
            )
        if stop == len(self.passages[tail].words):
            tail, stop = tail + 1, 0
        if tail < len(self.passages) and not (old and text and old[-1] == text[-1]):
            after = self.passages[tail].words[stop].text
            is_word = after[0].isalnum() or (not stop and after[0] != " ")
            if is_word and _needs_space(text or before, after, not stop):
                self.passages[tail] = _respaced(self.passages[tail], stop, f" {after}")
        return text

    def _reassign(self, ranges: Sequence[WordRange], speaker: str) -> list[WordRange]:
        """Give the words passages of their own, and return where they are now."""
        moved, shift = [], 0
        for at, first, stop in ranges:
            at, passage = at + shift, self.passages[at + shift]
            if passage.speaker == speaker:
                moved.append(WordRange(at, first, stop))
                continue
            cuts = sorted({0, first, stop, len(passage.words)})
            parts = [_part(passage, a, b) for a, b in itertools.pairwise(cuts)]
            parts[first > 0] = replace(parts[first > 0], speaker=speaker)
            self.passages[at : at + 1] = parts
            moved.append(WordRange(at + (first > 0), 0, stop - first))
            shift += len(parts) - 1
        return moved


def _needs_space(before: str, after: str, between_passages: bool) -> bool:
    if not before or after[0] in ",.;:!?":
        return False
    unspaced = is_unspaced(before[-1]), is_unspaced(after[0])
    return not (all(unspaced) if between_passages else any(unspaced))


def _with_words(passage: Passage) -> Passage:
    """A model may return text with no word times."""
    words = tuple(word for word in passage.words if word.text.strip())
    if words == passage.words and "".join(word.text for word in words) == passage.text:
        return passage
    words = tuple(spread_words(passage.text, passage.start, passage.end))
    return replace(passage, text="".join(word.text for word in words), words=words)


def _respaced(passage: Passage, index: int, text: str) -> Passage:
    words = list(passage.words)
    words[index] = words[index].model_copy(update={"text": text})
    return replace(passage, text="".join(word.text for word in words), words=tuple(words))


def _reworded(passage: Passage, words: Sequence[Word]) -> Passage:
    """Its log probabilities and shared tokens go, because they spell out the old text."""
    text, old = "".join(word.text for word in words), passage.words
    if text == passage.text:
        return passage
    if len(text) > max(_MAX_PASSAGE_CHARS, len(passage.text)):
        limit = f"{_MAX_PASSAGE_CHARS:,} characters"
        raise InvalidRequestError(f"The passage at {passage.start:.1f} s may have {limit}.")
    if not words:
        return replace(passage, text="", words=())
    words = put_in_order(words)
    start = passage.start if old and old[0].start == words[0].start else words[0].start
    end = passage.end if old and old[-1].end == words[-1].end else words[-1].end
    return replace(passage, text=text, words=words, start=start, end=end, logprobs=(), tokens=())


def _part(passage: Passage, first: int, stop: int) -> Passage:
    part = passage.part(first, stop)
    start = part.words[0].start if first else passage.start
    end = part.words[-1].end if stop < len(passage.words) else passage.end
    return replace(part, start=start, end=end)


def _tidy(passages: Sequence[Passage], moved: Collection[int]) -> list[Passage]:
    """Drop empty passages, and join each of the `moved` to a neighbour whose sentence it shares."""
    kept: list[Passage] = []
    for at, passage in enumerate(passages):
        if not passage.words:
            continue
        if kept and (at in moved or at - 1 in moved):
            kept[-1:] = _joined(kept[-1], passage)
        else:
            kept.append(passage)
    if kept and kept[0].text[0] == " ":
        kept[0] = _respaced(kept[0], 0, kept[0].words[0].text.lstrip())
    return kept


def _joined(first: Passage, second: Passage) -> list[Passage]:
    """If they stay apart, neither reaches over the other's words."""
    last, following = first.words[-1], second.words[0]
    if (pause := following.start - last.end) < 0:
        return [first, second]
    kinds = {(it.speaker, it.language, it.model, it.words_estimated) for it in (first, second)}
    fits = len(first.text) + len(second.text) <= _MAX_PASSAGE_CHARS
    continues = pause < _MAX_JOINED_PAUSE_S and not ends_sentence(last.text, following.text)
    if len(kinds) > 1 or not (fits and continues):
        end = min(first.end, following.start)
        return [replace(first, end=end), replace(second, start=max(second.start, end))]
    whole = replace(first, text=first.text + second.text, words=first.words + second.words)
    logprobs, tokens = first.logprobs + second.logprobs, first.tokens + second.tokens
    return [replace(whole, end=second.end, logprobs=logprobs, tokens=tokens)]
