"""Turns text into lines to speak, while the text is still being written.

Each line is decided from a window of fixed width at the start of what is left. So the lines do
not depend on how the text was chunked, and no pattern ever searches more than a window.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType

import regex

from voxfleet_gateway.tts.frontend import lengths
from voxfleet_gateway.tts.frontend.draft import AlignedText
from voxfleet_gateway.tts.frontend.lexicon import Lexicon
from voxfleet_gateway.tts.frontend.normalising import normalise
from voxfleet_gateway.tts.frontend.pauses import Pause, PauseFinder
from voxfleet_gateway.tts.frontend.sentences import sentence_end

__all__ = ["Pause", "TextChunk", "TextChunker"]

_ODD_SPACE = regex.compile(r"[\p{Zs}\x00]")
_BLOCK_CHARACTERS = 512
"""Text is taken in this much at a time, because what is held is copied after every line."""


@dataclass(frozen=True)
class TextChunk:
    text: str
    """What to speak."""
    end: int = field(default=0, compare=False)
    """How much of the written text has been read by its end."""


class TextChunker:
    """`language` is given each sentence once, as written, and returns a code, or "" if unknown.

    Of a long sentence it is given the beginning. A bad pause tag is only text.
    """

    def __init__(
        self,
        language: Callable[[str], str],
        normalize: bool = True,
        lexicon: Mapping[str, str] = MappingProxyType({}),
    ) -> None:
        self._language_of = language
        self._language: str | None = None  # Of the sentence under way.
        self._normalize = normalize
        self._pauses = PauseFinder(strict=False)
        self._lexicon = Lexicon(lexicon)
        self._held = AlignedText()
        self._limit = lengths.FIRST_LINE
        self._read = 0

    @property
    def held_width(self) -> int:
        return lengths.width_of(self._held.written)

    def feed(self, text: str) -> list[TextChunk | Pause]:
        text = _ODD_SPACE.sub(" ", text)
        starts = range(0, len(text), _BLOCK_CHARACTERS)
        blocks = (text[at : at + _BLOCK_CHARACTERS] for at in starts)
        return [item for block in blocks for item in self._items(block, closing=False)]

    def finish(self) -> list[TextChunk | Pause]:
        return [*self._items("", closing=True), *self._lines("", closing=True)]

    def hurry(self, mid_clause: bool) -> list[TextChunk]:
        """The start of the unfinished sentence, if it has a place to cut."""
        if not (end := lengths.early_end(self._held, mid_clause)):
            return []
        opening, self._held = self._held[:end], self._held[end:]
        self._prepare(opening)
        return list(self._spoken(opening))

    def _items(self, text: str, closing: bool) -> Iterator[TextChunk | Pause]:
        for piece in self._pauses.feed(text, closing):
            if isinstance(piece, Pause):
                yield from self._lines("", closing=True)
                self._read += piece.characters
                yield piece
            else:
                yield from self._lines(piece, closing=False)

    def _lines(self, text: str, closing: bool) -> Iterator[TextChunk]:
        self._held += self._lexicon.feed(text, closing)
        while drafts := self._take_lines(closing):
            for draft in drafts:
                yield from self._spoken(draft)

    def _take_lines(self, closing: bool) -> list[AlignedText]:
        """Those of the first sentence, or as many of them as are in view."""
        window = lengths.fitting(self._held.written, self._limit.width + lengths.LOOKAHEAD)
        end = sentence_end(self._held.masked[:window])
        if end is None and window == len(self._held):
            if not closing:
                return []
            end = window
        sentence = self._held[: end or window]
        self._prepare(sentence)
        if end is not None:
            self._language = None
        drafts = list(lengths.cut(sentence, self._limit, whole=end is not None))
        self._held = self._held[sum(map(len, drafts)) :]
        return drafts

    def _prepare(self, sentence: AlignedText) -> None:
        if self._language is None and sentence.written.strip():
            self._language = self._language_of(sentence.written.strip())
        if self._normalize:
            normalise(sentence, self._language or "")

    def _spoken(self, draft: AlignedText) -> Iterator[TextChunk]:
        self._read += len(draft)
        for part in lengths.wrapped(draft.text, self._limit):
            if any(character.isalnum() for character in part):
                yield TextChunk(part, self._read)
                self._limit = lengths.LATER_LINE
