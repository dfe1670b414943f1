"""A transcript in each response format."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from voxfleet_gateway.asr.languages import language_name
from voxfleet_gateway.asr.markdown import to_markdown
from voxfleet_gateway.asr.subtitles import to_srt, to_vtt, with_sentences_joined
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
    segment_words: bool = False
    """Each segment of `verbose_json` lists its own words too, as in faster-whisper."""

    @classmethod
    def of(cls, form: TranslationForm) -> Self:
        limits = CueLimits(form.max_line_width, form.max_line_count, form.max_cue_seconds)
        format, segment_words = form.response_format, form.word_timestamps
        return cls(format, form.wants_words, limits, form.wants_speakers, segment_words)


def render(transcript: Transcript, options: FormatOptions) -> wire.TranscriptReply | str:
    match options.format:
        case TranscriptFormat.JSON:
            return _to_json(transcript, options)
        case TranscriptFormat.TEXT:
            return _to_text(transcript, options.show_speakers)
        case TranscriptFormat.VERBOSE_JSON:
            return _to_verbose_json(transcript, options)
        case TranscriptFormat.DIARIZED_JSON:
            return _to_diarized_json(transcript, options)
        case TranscriptFormat.SRT:
            return to_srt(with_sentences_joined(transcript), options.cue_limits)
        case TranscriptFormat.VTT:
            return to_vtt(with_sentences_joined(transcript), options.cue_limits)
        case TranscriptFormat.MARKDOWN:
            return to_markdown(transcript)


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


def _to_json(transcript: Transcript, options: FormatOptions) -> wire.JsonTranscript:
    turns: wire.WithSegments = {}
    if options.show_speakers:
        turns["segments"] = _speaker_segments(transcript)
    words = _words(transcript, options)
    return {**summarise(transcript), **turns, **words, "usage": _usage(transcript)}


def _to_verbose_json(transcript: Transcript, options: FormatOptions) -> wire.VerboseTranscript:
    language = language_name(code) if (code := transcript.written_language) else "unknown"
    segments = verbose_segments(transcript, options.segment_words)
    words, mismatches = _words(transcript, options), _mismatches(transcript)
    return {
        **_details(transcript),
        "language": language,
        "segments": segments,
        **words,
        **mismatches,
    }


def _mismatches(transcript: Transcript) -> wire.WithMismatches:
    if not transcript.mismatches:
        return {}
    unspoken, unscripted = transcript.mismatches
    return {
        "unspoken": [
            {"text": it.text, "offset": it.offset, "start": it.start, "end": it.end}
            for it in unspoken
        ],
        "unscripted": [{"text": it.text, "start": it.start, "end": it.end} for it in unscripted],
    }


def _to_diarized_json(transcript: Transcript, options: FormatOptions) -> wire.DiarizedTranscript:
    words = _words(transcript, options)
    return {**_details(transcript), "segments": _speaker_segments(transcript), **words}


def _words(transcript: Transcript, options: FormatOptions) -> wire.WithWords:
    if not options.list_words:
        return {}
    words = ((word, passage) for passage in transcript.passages for word in passage.words)
    return {"words": [_verbose_word(word.text.strip(), word, passage) for word, passage in words]}


def _verbose_word(text: str, word: Word, passage: Passage) -> wire.VerboseWord:
    timed: wire.VerboseWord = {"word": text, "start": word.start, "end": word.end}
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


def verbose_segments(transcript: Transcript, with_words: bool = False) -> list[wire.VerboseSegment]:
    """A segment's own words keep their spaces, so that they join to make its text."""
    segments: list[wire.VerboseSegment] = []
    for passage in transcript.passages:
        scores = passage.scores or Scores()
        for words in passage.segments():
            own: wire.WithWords = {}
            if with_words:
                own["words"] = [_verbose_word(word.text, word, passage) for word in words]
            segment: wire.VerboseSegment = {
                "id": len(segments),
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
                **own,
            }
            segments.append(segment)
    return segments


def _speaker(passage: Passage) -> wire.WithSpeaker:
    return {"speaker": passage.speaker} if passage.speaker else {}
