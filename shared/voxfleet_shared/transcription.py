"""The messages between the gateway and a decoder for a transcription.

Jobs store the decoder's replies in their journals, under keys made from `DecodingOptions`. So the
JSON of these types is a stored format.
"""

import math
import re
import zlib
from enum import StrEnum
from typing import NamedTuple, Self

from pydantic import ConfigDict, Field

from voxfleet_shared.messages import BusMessage, Capability, Delta, GenerativeTask, TokenLogprob

Interval = tuple[float, float]
"""A start and an end, in seconds."""

COMPRESSION_RATIO_THRESHOLD = 2.4
"""Text that compresses further repeats itself. Whisper's authors chose the figure."""
# Ordinary speech makes 12 to 30 bytes of text a second, depending on its script.
_MIN_BYTES_PER_SECOND = 6
_MIN_SPARSE_S = 3
# Digits, symbols, and letters that are spelt out.
_READ_AS_A_WORD = re.compile(r"[\d$€£¥%°+=@&]|[A-Z](?![a-z])")
_BYTES_PER_WORD = 5


def compression_ratio(text: str) -> float:
    data = text.encode()
    return len(data) / len(zlib.compress(data))


def spoken_length(text: str) -> int:
    """Roughly how many bytes the text would take with its figures written as words."""
    return len(_READ_AS_A_WORD.sub("_" * _BYTES_PER_WORD, text).encode())


def is_sparse(text: str, speech_seconds: float) -> bool:
    too_few = spoken_length(text) < speech_seconds * _MIN_BYTES_PER_SECOND
    return too_few and speech_seconds > _MIN_SPARSE_S


class DecodingOptions(BusMessage):
    """How to transcribe: the same for every window of a recording."""

    capability: Capability = Capability.TRANSCRIPTION
    languages: tuple[str, ...] = ()
    """The candidates; none means any."""
    prompt: str = ""
    keywords: tuple[str, ...] = ()
    temperature: float = 0.0
    with_words: bool = False
    with_logprobs: bool = False
    may_drop_keywords: bool = False
    """Otherwise a model refuses more keywords than it holds."""

    @property
    def journal_key(self) -> str:
        """Without the option that only turns an error into a reply."""
        return self.model_dump_json(exclude={"may_drop_keywords"})


class TranscribeTask(GenerativeTask):
    """Turn one window's embeddings into text. Times are seconds from the window's start."""

    embeddings: str
    seconds: float
    phrases: tuple[Interval, ...] = ()
    """Where the VAD found speech."""
    decoding: DecodingOptions = DecodingOptions()

    @property
    def input_tensors(self) -> tuple[str, ...]:
        return (self.embeddings,)

    @property
    def speech_seconds(self) -> float:
        return sum(end - start for start, end in self.phrases)


class Word(BusMessage):
    text: str
    """Includes its punctuation and leading space, so that words join to make the text."""
    start: float
    end: float
    tokens: tuple[int, ...] = ()
    probability: float | None = Field(default=None, exclude_if=lambda value: value is None)
    """The model's confidence in the word, from 0 to 1, if it reports one."""
    boost: float = Field(default=0, exclude_if=lambda value: not value)
    """The nats by which a keyword overruled the model. The `probability` is that much lower."""


class Scores(NamedTuple):
    """Whisper's scores. `verbose_json` must have them, so a model without any shows the zeros."""

    temperature: float = 0.0
    avg_logprob: float = 0.0
    compression_ratio: float = 0.0
    no_speech_prob: float = 0.0


class DecodedText(BusMessage):
    """What any kind of decoder can say of a window."""

    text: str
    language: str
    """Empty if the model does not report it."""
    words: tuple[Word, ...] = ()
    logprobs: tuple[TokenLogprob, ...] = ()
    dropped_keywords: int = Field(default=0, exclude_if=lambda value: not value)
    """How many did not fit the model."""

    @property
    def scores(self) -> Scores | None:
        return None

    @property
    def language_confidence(self) -> float:
        """The probability of `language`, or 0 if the model does not report it."""
        return 0.0


class LanguageSpan(NamedTuple):
    first_word: int
    language: str
    probability: float


class TransducerText(DecodedText):
    """It always has words, each with a probability. Its languages are those of the text."""

    language_spans: tuple[LanguageSpan, ...] = ()

    @property
    def scores(self) -> Scores:
        logprob = sum(math.log(word.probability or 1e-30) for word in self.words)
        tokens = max(1, sum(len(word.tokens) for word in self.words))
        return Scores(avg_logprob=logprob / tokens, compression_ratio=compression_ratio(self.text))

    @property
    def language_confidence(self) -> float:
        own = (span.probability for span in self.language_spans if span.language == self.language)
        return max(own, default=0.0)

    def part(self, first: int, stop: int, start_s: float) -> Self:
        """The words from `first` to `stop`, with their times counted from `start_s`."""
        words = tuple(
            word.model_copy(update={"start": word.start - start_s, "end": word.end - start_s})
            for word in self.words[first:stop]
        )
        skipped, kept = (sum(len(it.tokens) for it in each) for each in (self.words[:first], words))
        ends = [*(span.first_word for span in self.language_spans[1:]), len(self.words)]
        return type(self)(
            text="".join(word.text for word in words),
            language=self.language,
            words=words,
            logprobs=self.logprobs[skipped : skipped + kept],
            language_spans=tuple(
                span._replace(first_word=max(0, span.first_word - first))
                for span, end in zip(self.language_spans, ends, strict=False)
                if span.first_word < stop and end > first
            ),
        )


class DecodingFailure(StrEnum):
    LOW_CONFIDENCE = "unsure"
    SPARSE = "sparse"
    """There is too little text for so much speech."""
    REPETITION = "runaway"
    """The text repeats itself, or ran out of tokens."""


class ScoredText(DecodedText):
    """Adds what the gateway needs to choose a fallback for an autoregressive decoder."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    language_probability: float
    temperature: float
    avg_logprob: float
    compression_ratio: float
    no_speech_prob: float
    failure: DecodingFailure | None = Field(default=None, alias="flaw")
    skipped: Interval | None = None
    """Speech that has next to no text."""
    approximate: bool = False
    """The encoder took its fast path, so an exact pass may do better."""
    other_language: bool = Field(default=False, exclude_if=lambda value: not value)
    """In a translation, the speech is clearly in none of the languages that were given."""

    @property
    def scores(self) -> Scores:
        return Scores(
            self.temperature, self.avg_logprob, self.compression_ratio, self.no_speech_prob
        )

    @property
    def language_confidence(self) -> float:
        return self.language_probability


class TimedSegment(ScoredText):
    """Part of a window's text, which a language model timed as a whole and not by the word."""

    start: float
    end: float
    speaker: str | None = None
    tokens: tuple[int, ...] = ()


class SegmentsDelta(Delta):
    segments: tuple[TimedSegment, ...] = ()


class LanguageChanges(BusMessage):
    """The window holds several languages, and should be transcribed in parts."""

    before_phrases: tuple[int, ...]
    main_language: str
