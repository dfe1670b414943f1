"""Text chunks, and how their words map back to the input.

Spacing and wrapping change only white space. So a place in the spoken text is given here as the
number of visible characters before it, which neither changes.
"""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import regex

from voxfleet_gateway.tts.frontend import splitting
from voxfleet_gateway.tts.frontend.aligned_text import SPAN_REST, SPAN_START, AlignedText
from voxfleet_gateway.tts.frontend.markup.events import SOUND_TAGS, ModelTag, Style
from voxfleet_shared.speech import Pronunciation

_MAX_MODEL_TAGS = 32
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]")
_STARTS_WORD = regex.compile(r"(?V1)[[\p{L}\p{N}\p{Ps}\p{Pi}\p{Sc}]--[ー]]")
_SEPARATOR = regex.compile(r"(?V1)[\s*_`~#>|\\\p{Cc}\u200b\ufeff[\p{Emoji}--\p{ASCII}]]|!?\[|\]")
"""If it is not spoken, what begins with one of these is no part of a word."""
_EMPHASIS = regex.compile(r"[*`]|(?<![^\W_])_|_(?![^\W_])")
_FINAL_MARK = regex.compile(r"[\p{Terminal_Punctuation}…—–][\p{Pe}\p{Pf}\p{Pi}\"'\s]*\Z")
_FULL_WIDTH = str.maketrans(".,", "。，")


@dataclass(frozen=True)
class WrittenWord:
    """A word of the input, or several that are read as one, such as "5 °C"."""

    text: str
    offset: int
    """Where it starts in the text as written."""
    start: int
    end: int
    """Its reading is `text[start:end]` of its chunk."""


@dataclass(frozen=True)
class TextChunk:
    text: str
    """The normalised text to synthesise."""
    end: int = field(default=0, compare=False)
    """Where the chunk ends in the text as written."""
    words: tuple[WrittenWord, ...] = field(default=(), compare=False)
    voice: str = ""
    """The voice that the markup names, in place of the request's."""
    rate: float = 1
    """The markup's factor on the request's speed."""
    pronunciations: tuple[Pronunciation, ...] = ()
    language: str = field(default="", compare=False)
    """Of its sentence, or "" if unknown."""
    model_tags: tuple[tuple[int, int], ...] = field(default=(), compare=False)
    """The spans of `text` that are CosyVoice2's tags."""


def build_chunks(
    span: AlignedText,
    limit: splitting.ChunkLimit,
    style: Style,
    tags: Sequence[ModelTag],
    mark: str,
) -> Iterator[TextChunk]:
    """The chunk for a normalised span: none if it has no speech, several if its reading is long."""
    if not _has_speech(text := span.text):
        return
    units = _units(span)
    span = _without_emphasis(span, units)
    places = _places(span, units)
    offsets = [origin.offset for origin in span.origins]
    whole = TextChunk(
        text,
        offsets[-1] + len(span.origins[-1].source),
        tuple(_written_words(span, units, places)),
        style.voice,
        style.rate,
    )
    annotated = [
        (places[at], places[min(at + origin.length, len(span))], each)
        for at, origin in enumerate(span.origins)
        if (each := origin.annotation)
    ]
    placed: list[tuple[int, bool, str]] = []  # The character that each tag goes before or after.
    for tag in tags[:_MAX_MODEL_TAGS]:
        place = places[bisect.bisect(offsets, tag.offset)]
        is_after = tag.is_end and not (placed and placed[-1][0] == place)  # A pair may be empty.
        placed.append((place - is_after, is_after, tag.text))
    if any(it.kind == "phoneme" for *_, it in annotated):
        limit = splitting.LATER_CHUNK  # Phonemes cannot be divided between chunks.
    first = 0
    for text in splitting.wrap(_with_mark(whole.text, mark), limit):
        part = _Part(text, first)
        first = part.last
        words = (
            WrittenWord(w.text, w.offset, *part.span(w.start, w.end))
            for w in whole.words
            if w.start in part
        )
        spans = [
            (part.span(start, end), it)
            for start, end, it in annotated
            if start in part and start < end
        ]
        chunk = replace(
            whole,
            text=text,
            words=tuple(word for word in words if _has_speech(text[word.start : word.end])),
            pronunciations=tuple(
                Pronunciation(start=start, end=end, ipa=it.value)
                for (start, end), it in spans
                if it.kind == "phoneme"
            ),
            model_tags=tuple(where for where, it in spans if it.kind == "sound"),
        )
        for place, is_after, written in reversed(placed):
            if place in part:
                at = part.span(place, place + 1)[is_after]
                chunk = _splice(chunk, at, at, written)
                chunk = replace(chunk, model_tags=(*chunk.model_tags, (at, at + len(written))))
        if _has_speech(text):
            yield chunk


def without_model_tags(chunk: TextChunk) -> TextChunk:
    """The chunk for a model that would read CosyVoice2's tags aloud. Its text may be empty."""
    tags, chunk = sorted(chunk.model_tags, reverse=True), replace(chunk, model_tags=())
    for start, end in tags:
        before, after, space = chunk.text[:start].rstrip(), chunk.text[end:], ""
        if not before:
            end += len(after) - len(after.lstrip())
        elif chunk.text[start] == "[":  # A sound parts words, as a space does.
            start, space = len(before), " " if _STARTS_WORD.match(after) else ""
        chunk = _splice(chunk, start, end, space)
    return chunk if _has_speech(chunk.text) else replace(chunk, text="")


class _Part:
    """A chunk's text, which has the visible characters from `first` to `last` of its span."""

    def __init__(self, text: str, first: int) -> None:
        self._indices = [at for at, character in enumerate(text) if not character.isspace()]
        self._first, self.last = first, first + len(self._indices)

    def __contains__(self, place: int) -> bool:
        return self._first <= place < self.last

    def span(self, start: int, end: int) -> tuple[int, int]:
        last = min(end, self.last) - 1
        return self._indices[start - self._first], self._indices[last - self._first] + 1


def _has_speech(text: str) -> bool:
    return any(map(str.isalnum, text))


def _with_mark(text: str, mark: str) -> str:
    if not mark or _FINAL_MARK.search(text[-8:]) or text.endswith(SOUND_TAGS):
        return text
    return text + (mark.translate(_FULL_WIDTH) if _UNSPACED.search(text[-2:]) else mark)


def _units(span: AlignedText) -> list[tuple[int, int]]:
    """The ranges that are read as a whole: a replaced span, or any other character."""
    rest = (mask == SPAN_REST and not it for mask, it in zip(span.masked, span.spoken, strict=True))
    starts = [at for at, is_rest in enumerate(rest) if not (at and is_rest)]
    return list(itertools.pairwise([*starts, len(span)]))


def _without_emphasis(span: AlignedText, units: Sequence[tuple[int, int]]) -> AlignedText:
    """Blank out the marks within a replaced span, as in "**5** km", so that no word has them."""
    written, origins = list(span.written), list(span.origins)
    for start, end in units:
        if end - start > 1 and _has_speech(span.written[start:end]):
            for mark in _EMPHASIS.finditer(span.written, start, end):
                at = mark.start()
                written[at], origins[at] = " ", origins[at]._replace(source="")
    return replace(span, written="".join(written), origins=origins)


def _places(span: AlignedText, units: Sequence[tuple[int, int]]) -> list[int]:
    """The place in the spoken text of each written character, and of the end."""
    counts = [0] * len(span)
    for start, end in units:
        # Spread over the span, in case markup parts it, as in "5 <b>km</b>".
        words = span.spoken[start].replace(SPAN_START, "").split()
        if end - start == 1:
            counts[start] = sum(map(len, words))
            continue
        visible = [at for at in range(start, end) if not span.written[at].isspace()] or [start]
        for number, word in enumerate(words):
            counts[visible[number * len(visible) // len(words)]] += len(word)
    return list(itertools.accumulate(counts, initial=0))


def _written_words(
    span: AlignedText, units: Sequence[tuple[int, int]], places: Sequence[int]
) -> Iterator[WrittenWord]:
    for word in _word_ranges(span, units, places):
        # Each stretch between tags is a word of its own, so that none includes markup.
        pieces: list[list[int]] = []
        follows = None
        for at in word:
            offset, source = span.origins[at][:2]
            if not source or (offset != follows and span.written[at].isspace()):
                continue
            if offset != follows:
                pieces.append([])
            pieces[-1].append(at)
            follows = offset + len(source)
        for piece in pieces:
            while span.written[piece[-1]].isspace():
                piece.pop()
            start, end = places[piece[0]], places[piece[-1] + 1]
            if start < end:
                text = "".join(span.origins[at].source for at in piece)
                yield WrittenWord(text, span.origins[piece[0]].offset, start, end)


def _word_ranges(
    span: AlignedText, units: Sequence[tuple[int, int]], places: Sequence[int]
) -> Iterator[range]:
    first, has_letters, after_unspaced = 0, False, False
    for start, end in units:
        written = span.written[start:end]
        if places[start] == places[end] and _SEPARATOR.match(written):
            yield range(first, start)
            first, has_letters, after_unspaced = end, False, False
            continue
        is_unspaced = bool(_UNSPACED.search(written))
        if has_letters and (is_unspaced or (after_unspaced and _STARTS_WORD.match(written))):
            yield range(first, start)
            first, has_letters, after_unspaced = start, False, False
        if written[-1].isspace() and not _has_speech(written):  # A sign with its spaces: " → ".
            yield range(first, end)
            first, has_letters, after_unspaced = end, False, False
            continue
        has_letters = has_letters or _has_speech(written)
        after_unspaced = after_unspaced or is_unspaced or written in "，。、；：！？"
    yield range(first, len(span))


def _splice(chunk: TextChunk, start: int, end: int, text: str) -> TextChunk:
    """Replace `chunk.text[start:end]`, and move the spans that come after it."""
    shift = len(text) - (end - start)

    def moved(first: int, last: int) -> tuple[int, int]:
        return first + shift * (first >= end), last + shift * (last > start)

    return replace(
        chunk,
        text=chunk.text[:start] + text + chunk.text[end:],
        words=tuple(
            WrittenWord(it.text, it.offset, *moved(it.start, it.end)) for it in chunk.words
        ),
        pronunciations=tuple(
            Pronunciation(start=first, end=last, ipa=it.ipa)
            for it in chunk.pronunciations
            for first, last in [moved(it.start, it.end)]
        ),
        model_tags=tuple(itertools.starmap(moved, chunk.model_tags)),
    )
