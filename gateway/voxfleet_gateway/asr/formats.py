"""A transcript in each of OpenAI's response formats."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from voxfleet_gateway.asr.languages import language_name
from voxfleet_gateway.asr.segments import segments
from voxfleet_gateway.asr.subtitles import to_srt, to_vtt
from voxfleet_gateway.asr.transcript import Passage, Transcript
from voxfleet_gateway.schemas.transcription import CueLimits, TranscriptFormat, TranslationForm
from voxfleet_shared.messages import Capability, TokenLogprob
from voxfleet_shared.transcription import Segment

Json = dict[str, Any]

_SEEK_PER_SECOND = 100
_TASKS = {Capability.TRANSCRIPTION: "transcribe", Capability.TRANSLATION: "translate"}


@dataclass(frozen=True)
class FormatOptions:
    format: TranscriptFormat = TranscriptFormat.JSON
    list_words: bool = False
    cue_limits: CueLimits = field(default_factory=CueLimits)
    show_speakers: bool = False
    """In `text` and `json`, which are otherwise the words alone. The others always show them."""

    @classmethod
    def of(cls, form: TranslationForm) -> Self:
        return cls(form.response_format, form.wants_words, form.cue_limits, form.wants_speakers)


def render(transcript: Transcript, presentation: FormatOptions) -> Json | str:
    match presentation.format:
        case TranscriptFormat.JSON:
            turns = _turns(transcript) if presentation.show_speakers else {}
            return summary(transcript) | turns | _usage(transcript)
        case TranscriptFormat.TEXT:
            return _plain(transcript, presentation.show_speakers)
        case TranscriptFormat.VERBOSE_JSON:
            return _verbose(transcript, presentation.list_words)
        case TranscriptFormat.DIARIZED_JSON:
            return _diarized(transcript)
        case TranscriptFormat.SRT:
            return to_srt(transcript, presentation.cue_limits)
        case TranscriptFormat.VTT:
            return to_vtt(transcript, presentation.cue_limits)


def summary(transcript: Transcript) -> Json:
    body: Json = {
        "text": transcript.text,
        "languages": [{"code": code} for code in transcript.languages],
    }
    if transcript.decoding.with_logprobs:
        body["logprobs"] = logprobs(transcript.logprobs)
    if transcript.notices:
        body["warnings"] = [*map(asdict, transcript.notices)]
    return body


def speaker_segment(number: int, passage: Passage) -> Json:
    return {
        "type": "transcript.text.segment",
        "id": f"seg_{number}",
        "start": passage.start,
        "end": passage.end,
        "speaker": passage.speaker,
        "text": passage.text.strip(),
    }


def logprobs(tokens: Sequence[TokenLogprob]) -> list[Json]:
    return [token.model_dump() for token in tokens]


def _plain(transcript: Transcript, show_speakers: bool) -> str:
    if not (show_speakers and transcript.speakers):
        return f"{transcript.text}\n"
    turns = itertools.groupby(transcript.passages, lambda passage: passage.speaker)
    texts = ((speaker, "".join(each.text for each in turn).strip()) for speaker, turn in turns)
    return "".join(f"{speaker}: {text}\n" if speaker else f"{text}\n" for speaker, text in texts)


def _usage(transcript: Transcript) -> Json:
    return {"usage": {"type": "duration", "seconds": math.ceil(transcript.seconds)}}


def _verbose(transcript: Transcript, list_words: bool) -> Json:
    language = transcript.written_language
    body: Json = {
        "task": _TASKS[transcript.decoding.capability],
        "language": language_name(language) if language else "unknown",
        "duration": round(transcript.seconds, 3),
        **summary(transcript),
        "segments": [{"id": number, **each} for number, each in enumerate(_segments(transcript))],
    }
    if list_words:
        body["words"] = [
            {"word": word.text.strip(), "start": word.start, "end": word.end} | _speaker(passage)
            for passage in transcript.passages
            for word in passage.words
        ]
    return body | _usage(transcript)


def _diarized(transcript: Transcript) -> Json:
    return {
        "task": _TASKS[transcript.decoding.capability],
        "duration": round(transcript.seconds, 3),
        **summary(transcript),
        **_turns(transcript),
        **_usage(transcript),
    }


def _turns(transcript: Transcript) -> Json:
    labelled = (passage for passage in transcript.passages if passage.speaker)
    return {"segments": [speaker_segment(*each) for each in enumerate(labelled)]}


def _segments(transcript: Transcript) -> Iterator[Json]:
    scores = {"temperature", "avg_logprob", "compression_ratio", "no_speech_prob", "language"}
    for passage in transcript.passages:
        result = passage.result
        own_tokens = result.tokens if isinstance(result, Segment) else ()
        for words in [passage.words] if isinstance(result, Segment) else segments(passage.words):
            yield {
                "seek": round(passage.start * _SEEK_PER_SECOND),
                "start": words[0].start,
                "end": words[-1].end,
                "text": "".join(word.text for word in words),
                "tokens": [*own_tokens, *(token for word in words for token in word.tokens)],
                **result.model_dump(include=scores),
                **_speaker(passage),
            }


def _speaker(passage: Passage) -> Json:
    return {"speaker": passage.speaker} if passage.speaker else {}
