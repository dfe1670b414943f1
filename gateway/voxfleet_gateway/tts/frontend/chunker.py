"""Splits streaming text into chunks for synthesis.

Each chunk is decided from a window of fixed width at the start of the buffered text. So the chunks
do not depend on how the text arrives, and no pattern ever searches more than a window.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType

import regex

from voxfleet_gateway.tts.frontend import splitting
from voxfleet_gateway.tts.frontend.aligned_text import AlignedText
from voxfleet_gateway.tts.frontend.lexicon import Lexicon
from voxfleet_gateway.tts.frontend.normalisation.normaliser import normalise
from voxfleet_gateway.tts.frontend.pauses import Pause, PauseParser
from voxfleet_shared.speech import Pronunciation

_ODD_SPACE = regex.compile(r"[\p{Zs}\x00]")
_BLOCK_CHARACTERS = 512
"""Text is buffered this much at a time, because the buffer is copied after every chunk."""
_WIDTH_PER_SECOND = 17
_LATENCY_S = 0.4
_REAL_TIME_FACTOR = 0.3
"""Synthesis is expected to take `_LATENCY_S`, plus this share of the chunk's duration."""
_CLAUSE_TIMEOUT_S = 0.25
"""A fast LLM reaches the end of a clause within this time, and that is a better place to split."""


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


class TextChunker:
    """Applies pause tags, the lexicon and text normalisation, and splits the result.

    `language` is called once per sentence with its beginning, as written, and returns a language
    code, or "" if unknown. An invalid pause tag is read as text.
    """

    def __init__(
        self,
        language: Callable[[str], str],
        normalize: bool = True,
        lexicon: Mapping[str, str] = MappingProxyType({}),
    ) -> None:
        self._language_of = language
        self._language: str | None = None  # Of the current sentence.
        self._normalize = normalize
        self._pauses = PauseParser(strict=False)
        self._lexicon = Lexicon(lexicon)
        self._buffer = AlignedText()
        self._limit = splitting.FIRST_CHUNK
        self._offset = 0

    @property
    def buffered_width(self) -> int:
        return splitting.width_of(self._buffer.written)

    def feed(self, text: str) -> list[TextChunk | Pause]:
        text = _ODD_SPACE.sub(" ", text)
        starts = range(0, len(text), _BLOCK_CHARACTERS)
        blocks = (text[at : at + _BLOCK_CHARACTERS] for at in starts)
        return [item for block in blocks for item in self._items(block, closing=False)]

    def finish(self) -> list[TextChunk | Pause]:
        return [*self._items("", closing=True), *self._chunks("", closing=True)]

    def flush_partial(self, mid_clause: bool) -> list[TextChunk]:
        """Emit the start of the unfinished sentence, if it has a safe place to split."""
        if not (end := splitting.early_split(self._buffer, mid_clause)):
            return []
        opening, self._buffer = self._buffer[:end], self._buffer[end:]
        self._normalise(opening)
        return list(self._emit(opening))

    def _items(self, text: str, closing: bool) -> Iterator[TextChunk | Pause]:
        for piece in self._pauses.feed(text, closing):
            if isinstance(piece, Pause):
                yield from self._chunks("", closing=True)
                self._offset += piece.characters
                yield piece
            else:
                yield from self._chunks(piece, closing=False)

    def _chunks(self, text: str, closing: bool) -> Iterator[TextChunk]:
        self._buffer += self._lexicon.feed(text, closing)
        while spans := self._take_spans(closing):
            for span in spans:
                yield from self._emit(span)

    def _take_spans(self, closing: bool) -> list[AlignedText]:
        """Remove the first sentence's chunks from the buffer, or as many as the window decides."""
        width = self._limit.width + splitting.LOOKAHEAD
        window = splitting.count_fitting(self._buffer.written, width)
        end = splitting.sentence_end(self._buffer.masked[:window])
        if end is None and window == len(self._buffer):
            if not closing:
                return []
            end = window
        sentence = self._buffer[: end or window]
        self._normalise(sentence)
        if end is not None:
            self._language = None
        spans = list(splitting.split_sentence(sentence, self._limit, whole=end is not None))
        self._buffer = self._buffer[sum(map(len, spans)) :]
        return spans

    def _normalise(self, sentence: AlignedText) -> None:
        if self._language is None and sentence.written.strip():
            self._language = self._language_of(sentence.written.strip())
        if self._normalize:
            normalise(sentence, self._language or "")

    def _emit(self, span: AlignedText) -> Iterator[TextChunk]:
        self._offset += len(span)
        for part in splitting.wrap(span.text, self._limit):
            if any(character.isalnum() for character in part):
                yield TextChunk(part, self._offset)
                self._limit = splitting.LATER_CHUNK


class Pacer:
    """Flushes partial sentences when playback would otherwise underrun, going by estimates."""

    def __init__(self, speed: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._width_per_second = _WIDTH_PER_SECOND * speed
        self._clock = clock
        self._plays_until = 0.0
        self._waiting_since: float | None = None

    def record(self, item: TextChunk | Pause) -> None:
        """Note that an item has been sent for synthesis."""
        if isinstance(item, Pause):
            seconds = item.seconds
        else:
            seconds = splitting.width_of(item.text) / self._width_per_second
        self._plays_until = max(self._plays_until, self._clock()) + seconds
        self._waiting_since = None

    def flush_due(self, chunker: TextChunker) -> list[TextChunk]:
        """Emit whatever of the unfinished sentence can wait no longer."""
        now, width = self._clock(), chunker.buffered_width
        self._waiting_since = self._waiting_since or now
        synthesis_s = _LATENCY_S + _REAL_TIME_FACTOR * width / self._width_per_second
        if now + synthesis_s < self._plays_until:
            return []
        is_slow = now - self._waiting_since >= _CLAUSE_TIMEOUT_S
        return chunker.flush_partial(mid_clause=is_slow or width > splitting.FIRST_CHUNK.width)
