"""Finds the words that are in a script which a voice cannot read, and cuts a chunk at them."""

import itertools
import re
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace

import regex

from voxfleet_gateway.tts.frontend.chunks import TextChunk
from voxfleet_shared.text import scripts_of

Span = tuple[int, int]

_LETTER = r"[\p{L}--\p{Latin}--\p{Common}]"
_NON_LATIN_WORD = regex.compile(rf"(?V1){_LETTER}(?:{_LETTER}|[\p{{M}}ー\u200c\u200d])*+")
# Any voice makes something of a lone letter, such as π.
_MORE_THAN_A_LETTER = regex.compile(r"(?V1)\p{L}\p{M}*+\p{L}|[\p{Han}\p{Kana}\p{Hira}\p{Hang}]")
_MARKS_AFTER = regex.compile(r"[\p{Pe}\p{Pf}\p{Terminal_Punctuation}…\"']*+")
_JAPANESE = {"Han", "Kana"}
_BEYOND_LATIN = re.compile(r"[^\x00-\u036f\u1e00-\u1eff\u2000-\u2bff\ufe0f\U0001f000-\U0001faff]")


def is_all_latin(text: str) -> bool:
    """A quick test that lets marks, symbols and emoji pass. False says nothing."""
    return text.isascii() or not _BEYOND_LATIN.search(text)


def unreadable_spans(text: str, readable: Set[str]) -> list[Span]:
    """Each run of words in one such script, with the digits and marks between them."""
    if is_all_latin(text):
        return []
    runs: list[tuple[int, int, set[str]]] = []
    for word in _NON_LATIN_WORD.finditer(text):
        if (scripts := set(scripts_of(word[0]))) <= readable:
            continue
        start, scripts = word.start(), scripts | _JAPANESE if scripts & _JAPANESE else scripts
        if runs and scripts & runs[-1][2] and not scripts_of(text[runs[-1][1] : start]):
            start = runs.pop()[0]
        runs.append((start, word.end(), scripts))
    spans = [(start, end) for start, end, _ in runs if _MORE_THAN_A_LETTER.search(text, start, end)]
    if len(spans) == 1 and not scripts_of(text[: spans[0][0]] + text[spans[0][1] :]):
        return [(0, len(text))]  # Its numbers are that language's too.
    return spans


def cut(
    chunk: TextChunk, spans: Sequence[Span], skipped: Set[Span]
) -> list[tuple[TextChunk, Span | None]]:
    """The pieces that have speech, each with the one of `spans` that it is, if any.

    The words on both sides of a skipped span stay in one piece, which keeps their intonation.
    """
    edges: list[tuple[int, Span | None]] = [(0, None)]
    for start, end in (span for span in spans if span not in skipped):
        marks = _MARKS_AFTER.match(chunk.text, end)
        edges += [(start, (start, end)), (marks.end() if marks else end, None)]
    pieces = []
    for (start, span), (end, _) in itertools.pairwise([*edges, (len(chunk.text), None)]):
        piece = _excerpt(chunk, list(_kept(chunk.text, start, end, skipped)))
        if any(map(str.isalnum, piece.text)):
            pieces.append((piece, span))
    ends = [after.words[0].offset if after.words else 0 for after, _ in pieces[1:]]
    return [
        (replace(it, end=end), span)
        for (it, span), end in zip(pieces, [*ends, chunk.end], strict=False)
    ]


def _kept(text: str, start: int, end: int, skipped: Set[Span]) -> Iterator[int]:
    """The places from `start` to `end` that are not skipped, nor spaces that are then left over."""
    gone = {at for first, last in skipped for at in range(first, last)}
    space: int | None = None
    has_begun = False
    for at in range(start, end):
        if at in gone:
            continue
        if text[at].isspace():
            space = at
            continue
        if has_begun and space is not None:
            yield space
        has_begun, space = True, None
        yield at


def _excerpt(chunk: TextChunk, places: Sequence[int]) -> TextChunk:
    """The chunk with only the characters at `places`. A word goes where its reading starts."""
    index = {place: at for at, place in enumerate(places)}

    def moved(start: int, end: int) -> Span | None:
        kept = [index[place] for place in range(start, end) if place in index]
        return (kept[0], kept[-1] + 1) if kept else None

    def first_letter(start: int, end: int) -> int:
        return next((at for at in range(start, end) if chunk.text[at].isalnum()), start)

    return replace(
        chunk,
        text="".join(chunk.text[place] for place in places),
        words=tuple(
            replace(word, start=span[0], end=span[1])
            for word in chunk.words
            if first_letter(word.start, word.end) in index and (span := moved(word.start, word.end))
        ),
        pronunciations=tuple(
            each.model_copy(update={"start": span[0], "end": span[1]})
            for each in chunk.pronunciations
            if (span := moved(each.start, each.end))
        ),
        model_tags=tuple(filter(None, itertools.starmap(moved, chunk.model_tags))),
    )
