"""What travels between the gateway and a decoder for a transcription."""

from enum import StrEnum

from voxfleet_shared.messages import Capability, Delta, GenerativeTask, Message, TokenLogprob

LOOPING_COMPRESSION = 2.4
"""Text that compresses further repeats itself. Whisper's authors chose the figure."""
# Ordinary speech makes 12 to 30 bytes of text a second, depending on its script.
_SPARSE_BYTES_PER_SECOND = 6
_SHORTEST_SPARSE_S = 3


def is_sparse(text: str, speech_seconds: float) -> bool:
    too_few = len(text.encode()) < speech_seconds * _SPARSE_BYTES_PER_SECOND
    return too_few and speech_seconds > _SHORTEST_SPARSE_S


class DecodingOptions(Message):
    """How to transcribe: the same for every window of a recording."""

    capability: Capability = Capability.TRANSCRIPTION
    languages: tuple[str, ...] = ()
    """The candidates; none means any."""
    prompt: str = ""
    keywords: tuple[str, ...] = ()
    temperature: float = 0.0
    with_words: bool = False
    with_logprobs: bool = False


class TranscribeTask(GenerativeTask):
    """Turn one window's embeddings into text. Times are seconds from the window's start."""

    embeddings: str
    seconds: float
    phrases: tuple[tuple[float, float], ...] = ()
    """Where there is speech."""
    decoding: DecodingOptions = DecodingOptions()

    @property
    def reads(self) -> tuple[str, ...]:
        return (self.embeddings,)

    @property
    def speech_seconds(self) -> float:
        return sum(end - start for start, end in self.phrases)


class Word(Message):
    text: str
    """With its punctuation and leading space, so that words join to make the text."""
    start: float
    end: float
    tokens: tuple[int, ...] = ()


class Flaw(StrEnum):
    UNSURE = "unsure"
    """The model had little confidence."""
    SPARSE = "sparse"
    """There is too little text for so much speech."""
    RUNAWAY = "runaway"
    """The text repeats itself, or ran out of tokens."""


class WindowText(Message):
    text: str
    language: str
    """Empty if the model does not tell."""
    language_probability: float
    words: tuple[Word, ...] = ()
    logprobs: tuple[TokenLogprob, ...] = ()
    temperature: float
    avg_logprob: float
    compression_ratio: float
    no_speech_prob: float
    flaw: Flaw | None = None
    skipped: tuple[float, float] | None = None
    """A stretch of speech that has next to no text."""
    approximate: bool = False
    """The encoder took a shortcut, so an exact pass may do better."""


class Segment(WindowText):
    """Part of a window's text, timed as a whole and not by the word."""

    start: float
    end: float
    speaker: str | None = None
    tokens: tuple[int, ...] = ()


class Segments(Delta):
    segments: tuple[Segment, ...] = ()


class LanguageChanges(Message):
    """The window holds several languages, and should be transcribed in parts."""

    before_phrases: tuple[int, ...]
    main_language: str
