"""A transcript in each of OpenAI's response formats."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Self

from voxfleet_gateway.asr.languages import language_name
from voxfleet_gateway.asr.subtitles import to_srt, to_vtt
from voxfleet_gateway.asr.transcript import Passage, Transcript
from voxfleet_gateway.schemas import transcription as wire
from voxfleet_gateway.schemas.notices import warnings_field
from voxfleet_gateway.schemas.transcription import CueLimits, TranslationForm
from voxfleet_shared.formats import TranscriptFormat
from voxfleet_shared.messages import Capability, TokenLogprob
from voxfleet_shared.transcription import Scores, Word

_SEEK_PER_SECOND = 100


@dataclass(frozen=True)
class FormatOptions:
    format: TranscriptFormat = TranscriptFormat.JSON
    list_words: bool = False
    cue_limits: CueLimits = field(default_factory=CueLimits)
    show_speakers: bool = False
    """Applies to `text` and `json`. The other formats always show speakers."""

    @classmethod
    def of(cls, form: TranslationForm) -> Self:
        limits = CueLimits(form.max_line_width, form.max_line_count, form.max_cue_seconds)
        return cls(form.response_format, form.wants_words, limits, form.wants_speakers)


def render(transcript: Transcript, options: FormatOptions) -> wire.TranscriptReply | str:
    match options.format:
        case TranscriptFormat.JSON:
            return _to_json(transcript, options.show_speakers)
        case TranscriptFormat.TEXT:
            return _to_text(transcript, options.show_speakers)
        case TranscriptFormat.VERBOSE_JSON:
            return _to_verbose_json(transcript, options.list_words)
        case TranscriptFormat.DIARIZED_JSON:
            return {**_details(transcript), "segments": _speaker_segments(transcript)}
        case TranscriptFormat.SRT:
            return to_srt(transcript, options.cue_limits)
        case TranscriptFormat.VTT:
            return to_vtt(transcript, options.cue_limits)


def summarise(transcript: Transcript) -> wire.TranscriptSummary:
    """The fields that every JSON format has, as does a stream's last event."""
    summary: wire.TranscriptSummary = {
        "text": transcript.text,
        "model": transcript.model,
        "languages": [{"code": code} for code in transcript.languages],
    }
    if transcript.decoding.with_logprobs:
        summary["logprobs"] = logprob_objects(transcript.logprobs)
    return {**summary, **warnings_field(transcript.notices)}


def speaker_segment(number: int, passage: Passage) -> wire.SpeakerSegment:
    assert passage.speaker
    return {
        "type": "transcript.text.segment",
        "id": f"seg_{number}",
        "start": passage.start,
        "end": passage.end,
        "speaker": passage.speaker,
        "text": passage.text.strip(),
    }


def logprob_objects(tokens: Sequence[TokenLogprob]) -> list[wire.LogprobObject]:
    return [{"token": each.token, "bytes": each.bytes, "logprob": each.logprob} for each in tokens]


def _to_text(transcript: Transcript, show_speakers: bool) -> str:
    if not (show_speakers and transcript.speakers):
        return f"{transcript.text}\n"
    turns = itertools.groupby(transcript.passages, lambda passage: passage.speaker)
    texts = ((speaker, "".join(each.text for each in turn).strip()) for speaker, turn in turns)
    return "".join(f"{speaker}: {text}\n" if speaker else f"{text}\n" for speaker, text in texts)


def _to_json(transcript: Transcript, show_speakers: bool) -> wire.JsonTranscript:
    turns: wire.WithSegments = {"segments": _speaker_segments(transcript)} if show_speakers else {}
    return {**summarise(transcript), **turns, "usage": _usage(transcript)}


def _to_verbose_json(transcript: Transcript, list_words: bool) -> wire.VerboseTranscript:
    words: wire.WithWords = {}
    if list_words:
        words["words"] = [
            _verbose_word(word, passage)
            for passage in transcript.passages
            for word in passage.words
        ]
    language = language_name(code) if (code := transcript.written_language) else "unknown"
    segments = list(_verbose_segments(transcript))
    return {**_details(transcript), "language": language, "segments": segments, **words}


def _verbose_word(word: Word, passage: Passage) -> wire.VerboseWord:
    timed: wire.VerboseWord = {"word": word.text.strip(), "start": word.start, "end": word.end}
    if word.probability is not None:
        timed["probability"] = round(word.probability, 4)
    return {**timed, **_speaker(passage)}


def _details(transcript: Transcript) -> wire.DetailedTranscript:
    is_translation = transcript.decoding.capability is Capability.TRANSLATION
    return {
        "task": "translate" if is_translation else "transcribe",
        "duration": round(transcript.seconds, 3),
        **summarise(transcript),
        "usage": _usage(transcript),
    }


def _usage(transcript: Transcript) -> wire.DurationUsage:
    return {"type": "duration", "seconds": math.ceil(transcript.seconds)}


def _speaker_segments(transcript: Transcript) -> list[wire.SpeakerSegment]:
    labelled = (passage for passage in transcript.passages if passage.speaker)
    return [speaker_segment(*each) for each in enumerate(labelled)]


def _verbose_segments(transcript: Transcript) -> Iterator[wire.VerboseSegment]:
    ids = itertools.count()
    for passage in transcript.passages:
        scores = passage.scores or Scores()
        for words in passage.segments():
            yield {
                "id": next(ids),
                "seek": round(passage.start * _SEEK_PER_SECOND),
                "start": words[0].start,
                "end": words[-1].end,
                "text": "".join(word.text for word in words),
                "tokens": [*passage.tokens, *(token for word in words for token in word.tokens)],
                "language": passage.language,
                "model": transcript.model_of(passage),
                "temperature": scores.temperature,
                "avg_logprob": scores.avg_logprob,
                "compression_ratio": scores.compression_ratio,
                "no_speech_prob": scores.no_speech_prob,
                **_speaker(passage),
            }


def _speaker(passage: Passage) -> wire.WithSpeaker:
    return {"speaker": passage.speaker} if passage.speaker else {}
