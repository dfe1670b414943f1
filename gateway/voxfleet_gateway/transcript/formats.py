"""A transcript in each of OpenAI's response formats."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any

from voxfleet_gateway.transcript.languages import language_name
from voxfleet_gateway.transcript.passages import Passage, Transcript
from voxfleet_gateway.transcript.segments import segments
from voxfleet_gateway.transcript.subtitles import CueLimits, to_srt, to_vtt
from voxfleet_shared.messages import Capability, TokenLogprob
from voxfleet_shared.transcription import Segment

Json = dict[str, Any]

_SEEK_PER_SECOND = 100
_TASKS = {Capability.TRANSCRIPTION: "transcribe", Capability.TRANSLATION: "translate"}


class Format(StrEnum):
    JSON = "json"
    TEXT = "text"
    VERBOSE_JSON = "verbose_json"
    DIARIZED_JSON = "diarized_json"
    SRT = "srt"
    VTT = "vtt"

    @property
    def is_subtitles(self) -> bool:
        return self in (Format.SRT, Format.VTT)

    @property
    def has_times(self) -> bool:
        return self.is_subtitles or self is Format.VERBOSE_JSON


@dataclass(frozen=True)
class Presentation:
    format: Format = Format.JSON
    list_words: bool = False
    cue_limits: CueLimits = field(default_factory=CueLimits)
    show_speakers: bool = False
    """In `text` and `json`, which are otherwise the words alone. The others always show them."""


def render(transcript: Transcript, presentation: Presentation) -> Json | str:
    match presentation.format:
        case Format.JSON:
            turns = _turns(transcript) if presentation.show_speakers else {}
            return summary(transcript) | turns | _usage(transcript)
        case Format.TEXT:
            return _plain(transcript, presentation.show_speakers)
        case Format.VERBOSE_JSON:
            return _verbose(transcript, presentation.list_words)
        case Format.DIARIZED_JSON:
            return _diarized(transcript)
        case Format.SRT:
            return to_srt(transcript, presentation.cue_limits)
        case Format.VTT:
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
