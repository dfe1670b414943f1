"""A transcript in format 1. It is spelled out, so that the pipeline's own types may change."""

from voxfleet_gateway.asr.transcript import Mismatches, Passage, Transcript, Unscripted, Unspoken
from voxfleet_gateway.jobs.records import JobKind, JobOutcome, StoredModel
from voxfleet_gateway.schemas.notices import Notice
from voxfleet_shared.messages import TokenLogprob
from voxfleet_shared.transcription import DecodingOptions, Scores, Word


class StoredPassage(StoredModel):
    text: str
    start: float
    end: float
    speaker: str | None = None
    language: str
    words: tuple[tuple[str, float, float, tuple[int, ...]], ...]
    """Text, start, end and tokens."""
    scores: tuple[float, float, float, float]
    """Temperature, avg_logprob, compression_ratio and no_speech_prob, or zeros if it has none."""
    logprobs: tuple[tuple[str, tuple[int, ...], float], ...] = ()
    """Token, bytes and log probability."""
    tokens: tuple[int, ...] | None = None
    """Set only for a passage that was timed as a whole, whose words' times are estimates."""
    probabilities: tuple[float | None, ...] = ()
    """One for each word, or none at all."""
    model: str = ""
    """Empty means the job's own."""


class StoredMismatches(StoredModel):
    unspoken: tuple[tuple[str, int, float, float], ...]
    """Text, offset, start and end."""
    unscripted: tuple[tuple[str, float, float], ...]
    """Text, start and end."""


class StoredTranscript(StoredModel):
    passages: tuple[StoredPassage, ...]
    languages: tuple[str, ...] = ()
    """The languages that the request named."""
    with_logprobs: bool = False
    mismatches: StoredMismatches | None = None
    """An alignment's."""


def to_stored(transcript: Transcript) -> StoredTranscript:
    found = transcript.mismatches
    return StoredTranscript(
        passages=tuple(map(_to_stored_passage, transcript.passages)),
        languages=transcript.decoding.languages,
        with_logprobs=transcript.decoding.with_logprobs,
        mismatches=StoredMismatches(**found._asdict()) if found else None,
    )


def from_stored(
    stored: StoredTranscript, kind: JobKind, outcome: JobOutcome, model: str
) -> Transcript:
    decoding = DecodingOptions(
        capability=kind.capability,
        languages=stored.languages,
        with_words=True,
        with_logprobs=stored.with_logprobs,
    )
    notices = tuple(Notice(each.code or "", each.message) for each in outcome.warnings)
    passages = tuple(map(_from_stored_passage, stored.passages))
    mismatches = None
    if found := stored.mismatches:
        unspoken = tuple(map(Unspoken._make, found.unspoken))
        mismatches = Mismatches(unspoken, tuple(map(Unscripted._make, found.unscripted)))
    seconds = outcome.duration or 0
    return Transcript(passages, seconds, decoding, notices, model, mismatches=mismatches)


def _to_stored_passage(passage: Passage) -> StoredPassage:
    probabilities = tuple(word.probability for word in passage.words)
    return StoredPassage(
        text=passage.text,
        start=passage.start,
        end=passage.end,
        speaker=passage.speaker,
        language=passage.language,
        words=tuple((word.text, word.start, word.end, word.tokens) for word in passage.words),
        scores=passage.scores or Scores(),
        logprobs=tuple((each.token, each.bytes, each.logprob) for each in passage.logprobs),
        tokens=passage.tokens if passage.words_estimated else None,
        probabilities=probabilities if any(each is not None for each in probabilities) else (),
        model=passage.model,
    )


def _from_stored_passage(stored: StoredPassage) -> Passage:
    probabilities = iter(stored.probabilities)
    return Passage(
        text=stored.text,
        start=stored.start,
        end=stored.end,
        words=tuple(
            Word(text=t, start=a, end=b, tokens=ids, probability=next(probabilities, None))
            for t, a, b, ids in stored.words
        ),
        speaker=stored.speaker,
        language=stored.language,
        logprobs=tuple(TokenLogprob(token=t, bytes=b, logprob=p) for t, b, p in stored.logprobs),
        scores=Scores(*stored.scores) if any(stored.scores) else None,
        words_estimated=stored.tokens is not None,
        tokens=stored.tokens or (),
        model=stored.model,
    )
