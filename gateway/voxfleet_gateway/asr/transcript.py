"""The results of ASR, which are the same for every kind of model.

A recogniser yields a hypothesis for each window or segment. Each becomes a passage on the
recording's clock, and a transcript is the passages in order, with warnings of any gaps.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import NamedTuple, Self

from voxfleet_gateway.asr.chunking import AudioWindow
from voxfleet_gateway.asr.languages import CHINESE, ChineseScript
from voxfleet_gateway.asr.voiceprint import Voiceprint
from voxfleet_gateway.asr.words import estimate_words, fit_to_speech, skip_pauses, split_segments
from voxfleet_gateway.schemas.notices import Notice
from voxfleet_shared.messages import Capability, TokenLogprob
from voxfleet_shared.text import is_unspaced
from voxfleet_shared.transcription import DecodedText, DecodingOptions, Scores, TimedSegment, Word

MIN_GAP_S = 1.5
"""Seconds of speech. Less may be a cough or a laugh."""

_GAP_MERGE_S = 1.0


@dataclass(frozen=True)
class Hypothesis:
    """What a model made of a window, or of part of one. Times count from the window's start."""

    window: AudioWindow
    result: DecodedText
    model: str = ""
    """The name of the model that wrote it. Empty means the request's own."""


@dataclass(frozen=True)
class Passage:
    text: str
    """Includes the space, if any, that joins it to the passage before."""
    start: float
    end: float
    words: tuple[Word, ...]
    speaker: str | None = None
    language: str = ""
    """Empty if the model does not report it."""
    logprobs: tuple[TokenLogprob, ...] = ()
    scores: Scores | None = None
    words_estimated: bool = False
    """The model timed the passage as a whole, and not its words."""
    tokens: tuple[int, ...] = ()
    """The tokens that no word owns."""
    model: str = ""
    """As in its hypothesis: empty means the request's own."""
    language_probability: float = field(default=0.0, compare=False)
    """Only language detection needs it, so a job does not store it."""

    def segments(self) -> Iterable[Sequence[Word]]:
        """The words of each segment. A passage that the model timed as a whole stays whole."""
        return [self.words] if self.words_estimated else split_segments(self.words)

    def part(self, first: int, stop: int) -> Self:
        """The words from `first` to `stop`, with their share of the tokens that no word owns."""
        sizes = [len(word.tokens) or len(word.text.encode()) for word in self.words]
        before, through, total = sum(sizes[:first]), sum(sizes[:stop]), sum(sizes)

        def share(count: int) -> slice:
            return slice(count * before // total, count * through // total)

        words = self.words[first:stop]
        return replace(
            self,
            text="".join(word.text for word in words),
            words=words,
            logprobs=self.logprobs[share(len(self.logprobs))],
            tokens=self.tokens[share(len(self.tokens))],
        )


class Unspoken(NamedTuple):
    text: str
    offset: int
    """In characters of the script."""
    start: float
    end: float
    """The times are those between the spoken words on each side."""


class Unscripted(NamedTuple):
    text: str
    start: float
    end: float


class Mismatches(NamedTuple):
    """What only a script has, and what only the recording has."""

    unspoken: tuple[Unspoken, ...]
    unscripted: tuple[Unscripted, ...]


@dataclass(frozen=True)
class Transcript:
    passages: tuple[Passage, ...]
    seconds: float
    decoding: DecodingOptions
    notices: tuple[Notice, ...] = ()
    request_model: str = ""
    """The name that the request's `model` resolved to."""
    voiceprints: Mapping[str, Voiceprint] = field(default_factory=dict, kw_only=True)
    """By label, if a speaker model diarized the recording. No reply includes them."""
    mismatches: Mismatches | None = field(default=None, kw_only=True)
    """Set if the words are those of a script, which was aligned with the recording."""

    @property
    def text(self) -> str:
        return "".join(passage.text for passage in self.passages)

    @property
    def speakers(self) -> list[str]:
        """In the order that they first speak."""
        return list(dict.fromkeys(each.speaker for each in self.passages if each.speaker))

    @property
    def logprobs(self) -> list[TokenLogprob]:
        return [each for passage in self.passages for each in passage.logprobs]

    @property
    def languages(self) -> list[str]:
        """The languages spoken, the one with the most time first."""
        return self._ranked_by_time(lambda passage: passage.language)

    @property
    def model(self) -> str:
        """The model that transcribed the most time, or the request's if there is no text."""
        return next(iter(self._ranked_by_time(self.model_of)), self.request_model)

    def model_of(self, passage: Passage) -> str:
        return passage.model or self.request_model

    @property
    def written_language(self) -> str | None:
        if self.decoding.capability is Capability.TRANSLATION:
            return "en"
        return next(iter([*self.languages, *self.decoding.languages]), None)

    def _ranked_by_time(self, name_of: Callable[[Passage], str]) -> list[str]:
        seconds: Counter[str] = Counter()
        for passage in self.passages:
            seconds.update({name_of(passage): passage.end - passage.start})
        return [name for name, _ in seconds.most_common() if name]


def to_passage(hypothesis: Hypothesis, script: ChineseScript, previous: Passage | None) -> Passage:
    """Move a hypothesis to the recording's clock, and normalise its script and spacing."""
    window, result = hypothesis.window, hypothesis.result
    segment = result if isinstance(result, TimedSegment) else None
    if segment:
        start, end = segment.start, segment.end
        words = estimate_words(result.text, start, end)
        times = [(word.start, word.end) for word in words]
    else:
        start, end = 0, window.seconds
        words = [word for word in result.words if word.text.strip()]
        times = fit_to_speech(words, window.phrase_seconds, window.seconds)
    pieces = [word.text for word in words] or [result.text]
    if result.language in CHINESE:
        pieces = _convert_script(pieces, script)
    pieces, offset = _normalise_spaces(pieces, previous), window.start_seconds
    return Passage(
        text="".join(pieces),
        start=round(offset + start, 3),
        end=round(offset + end, 3),
        words=tuple(
            old.model_copy(
                update={"text": text, "start": round(offset + a, 3), "end": round(offset + b, 3)}
            )
            for old, text, (a, b) in zip(words, pieces, times, strict=False)
        ),
        speaker=segment.speaker if segment else None,
        language=result.language,
        logprobs=result.logprobs,
        scores=result.scores,
        words_estimated=segment is not None,
        tokens=segment.tokens if segment else (),
        model=hypothesis.model,
        language_probability=result.language_confidence,
    )


def join_transcripts(parts: Sequence[Transcript]) -> Transcript:
    """Join the text of consecutive recordings. Times stay on each one's own clock."""
    passages: list[Passage] = []
    for part in parts:
        for passage in part.passages:
            [text] = _normalise_spaces([passage.text], passages[-1] if passages else None)
            passages.append(replace(passage, text=text))
    seconds = sum(each.seconds for each in parts)
    return replace(parts[0], passages=tuple(passages), seconds=seconds, notices=())


def respace_after(passage: Passage, previous: Passage | None) -> Passage:
    """Correct the leading space of a passage that now follows a different one."""
    first, *others = passage.words
    [text] = _normalise_spaces([first.text], previous)
    words = (first.model_copy(update={"text": text}), *others)
    return replace(passage, text="".join(word.text for word in words), words=words)


def spread_over_speech(passage: Passage, window: AudioWindow) -> Passage:
    """Move estimated words out of the pauses, since that is where speakers change."""
    if not passage.words_estimated or passage.speaker:
        return passage
    return replace(passage, words=tuple(skip_pauses(passage.words, window.speech)))


def _convert_script(pieces: Sequence[str], script: ChineseScript) -> list[str]:
    """Convert the text as a whole, because the right character can depend on its neighbours."""
    whole = script.convert("".join(pieces))
    edges = [0, *itertools.accumulate(map(len, pieces[:-1])), len(whole)]
    return [whole[start:end] for start, end in itertools.pairwise(edges)]


def _normalise_spaces(pieces: Sequence[str], previous: Passage | None) -> list[str]:
    """Keep single spaces only, so that no text can break a line or a subtitle."""
    spaced = [" " * piece[:1].isspace() + " ".join(piece.split()) for piece in pieces]
    first = spaced[0].lstrip()
    joined = not previous or (is_unspaced(previous.text[-1]) and is_unspaced(first[0]))
    return [first if joined else f" {first}", *spaced[1:]]


class GapCause(StrEnum):
    """The values are the codes of warnings."""

    MISSED = "speech_missed"
    UNRECOGNISED = "speech_unrecognised"
    REPETITION = "repetition"
    CUT_OFF = "cut_off"
    BACKGROUND = "background_speech"
    OTHER_LANGUAGE = "language_ignored"


_GAP_MESSAGES = {
    GapCause.MISSED: "There is speech {}, but the model wrote little or nothing for it.",
    GapCause.UNRECOGNISED: (
        "The speech {} is unclear, or in a language that the model lacks, so it has no text. "
        "A Whisper model in the fleet would transcribe it."
    ),
    GapCause.REPETITION: (
        "The model kept repeating itself, so the text {} may be wrong or incomplete."
    ),
    GapCause.CUT_OFF: "The model ran out of tokens, so the text {} is incomplete.",
    GapCause.BACKGROUND: "The speech {} is far fainter than the rest, so its text has no speaker.",
    GapCause.OTHER_LANGUAGE: (
        "The speech {} does not sound like the language given. A translation is always into "
        "English, and `language` names the language that is spoken."
    ),
}


@dataclass(frozen=True, order=True)
class Gap:
    """Speech whose text or speaker is still missing or wrong after every fallback."""

    start: float
    end: float
    cause: GapCause

    @classmethod
    def over(cls, window: AudioWindow, cause: GapCause) -> Self:
        return cls(window.speech[0][0], window.speech[-1][1], cause)


def gap_notices(gaps: Iterable[Gap]) -> list[Notice]:
    """One warning for each run of gaps with the same cause."""
    runs: list[Gap] = []
    for gap in sorted(gaps):
        if runs and runs[-1].cause is gap.cause and gap.start <= runs[-1].end + _GAP_MERGE_S:
            runs[-1] = replace(runs[-1], end=max(runs[-1].end, gap.end))
        else:
            runs.append(gap)
    periods = ((run.cause, f"from {run.start:.1f} s to {run.end:.1f} s") for run in runs)
    return [Notice(cause.value, _GAP_MESSAGES[cause].format(period)) for cause, period in periods]
