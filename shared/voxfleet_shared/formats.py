"""The values of `response_format` and `redact`, which the gateway and the command share."""

from enum import StrEnum


class TranscriptFormat(StrEnum):
    JSON = "json"
    TEXT = "text"
    VERBOSE_JSON = "verbose_json"
    DIARIZED_JSON = "diarized_json"
    MARKDOWN = "markdown"
    SRT = "srt"
    VTT = "vtt"

    @property
    def is_json(self) -> bool:
        return self.endswith("json")


SUBTITLE_FORMATS = (TranscriptFormat.SRT, TranscriptFormat.VTT)
ALIGNMENT_FORMATS = (TranscriptFormat.VERBOSE_JSON, *SUBTITLE_FORMATS)
MIN_LINE_WIDTH, MAX_LINE_WIDTH = 8, 200
MAX_LINE_COUNT = 10
MIN_CUE_S, MAX_CUE_S = 0.5, 60
MAX_SCRIPT_CHARS = 1_000_000
"""In a text to align: about 18 hours of English."""


class RedactionKind(StrEnum):
    CARD = "card"
    PHONE = "phone"
    EMAIL = "email"
    NUMBER = "number"


class AudioFormat(StrEnum):
    MP3 = "mp3"
    OPUS = "opus"
    AAC = "aac"
    FLAC = "flac"
    WAV = "wav"
    PCM = "pcm"
