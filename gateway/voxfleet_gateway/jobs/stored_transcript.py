"""A transcript in format 1. It is spelled out, so that the pipeline's own types may change."""

from typing import Any

from voxfleet_gateway.asr.transcript import Passage, Transcript
from voxfleet_gateway.jobs.records import Kind, Outcome, Stored
from voxfleet_gateway.schemas.notices import Notice
from voxfleet_shared.messages import Capability, TokenLogprob
from voxfleet_shared.transcription import DecodingOptions, Segment, WindowText, Word


class StoredPassage(Stored):
    text: str
    start: float
    end: float
    speaker: str | None = None
    language: str
    words: tuple[tuple[str, float, float, tuple[int, ...]], ...]
    """Text, start, end and tokens."""
    scores: tuple[float, float, float, float]
    """Temperature, mean log probability, compression ratio and the chance of no speech."""
    logprobs: tuple[tuple[str, tuple[int, ...], float], ...] = ()
    """Token, bytes and log probability."""
    tokens: tuple[int, ...] | None = None
    """Only of a passage that was timed as a whole, so that its words' times are estimates."""


class StoredTranscript(Stored):
    passages: tuple[StoredPassage, ...]
    languages: tuple[str, ...] = ()
    """Those that the request named."""
    with_logprobs: bool = False


_SCORES = ("temperature", "avg_logprob", "compression_ratio", "no_speech_prob")


def to_stored(transcript: Transcript) -> StoredTranscript:
    return StoredTranscript(
        passages=tuple(map(_stored_passage, transcript.passages)),
        languages=transcript.decoding.languages,
        with_logprobs=transcript.decoding.with_logprobs,
    )


def from_stored(stored: StoredTranscript, kind: Kind, outcome: Outcome) -> Transcript:
    decoding = DecodingOptions(
        capability=Capability(kind),
        languages=stored.languages,
        with_words=True,
        with_logprobs=stored.with_logprobs,
    )
    notices = tuple(Notice(each.code or "", each.message) for each in outcome.warnings)
    passages = tuple(map(_passage, stored.passages))
    return Transcript(passages, outcome.duration or 0, decoding, notices)


def _stored_passage(passage: Passage) -> StoredPassage:
    result = passage.result
    return StoredPassage(
        text=passage.text,
        start=passage.start,
        end=passage.end,
        speaker=passage.speaker,
        language=result.language,
        words=tuple((word.text, word.start, word.end, word.tokens) for word in passage.words),
        scores=tuple(getattr(result, name) for name in _SCORES),
        logprobs=tuple((each.token, each.bytes, each.logprob) for each in result.logprobs),
        tokens=result.tokens if isinstance(result, Segment) else None,
    )


def _passage(stored: StoredPassage) -> Passage:
    fields: dict[str, Any] = {
        "text": stored.text,
        "language": stored.language,
        "language_probability": 1,
        "logprobs": [TokenLogprob(token=t, bytes=b, logprob=p) for t, b, p in stored.logprobs],
        **dict(zip(_SCORES, stored.scores, strict=True)),
    }
    if stored.tokens is None:
        result = WindowText(**fields)
    else:
        result = Segment(**fields, start=stored.start, end=stored.end, tokens=stored.tokens)
    words = tuple(Word(text=t, start=a, end=b, tokens=ids) for t, a, b, ids in stored.words)
    return Passage(stored.text, stored.start, stored.end, words, result, stored.speaker)
