"""A transcript in each of whisper-asr-webservice's outputs."""

import itertools
import re
from collections.abc import Collection
from urllib.parse import quote

from fastapi import Response
from fastapi.responses import JSONResponse

from voxfleet_gateway.api.responses import text_response, with_transcript_headers
from voxfleet_gateway.asr.diarization.naming import letter_labels
from voxfleet_gateway.asr.diarization.turns import rename_speakers
from voxfleet_gateway.asr.formats import FormatOptions, render, verbose_segments
from voxfleet_gateway.asr.transcript import Transcript
from voxfleet_gateway.schemas.asr_webservice import AsrTranscript
from voxfleet_gateway.schemas.notices import warnings_field
from voxfleet_gateway.schemas.transcription import VerboseSegment
from voxfleet_shared.formats import SUBTITLE_FORMATS

UNDETERMINED = "und"
"""ISO 639's code, which Bazarr takes to mean that there is no language."""

_LABEL = re.compile(r"[A-Z]|S\d+")
_MAX_FILENAME_CHARS = 200


def output_response(
    transcript: Transcript, output: str, options: FormatOptions, filename: str
) -> Response:
    if output == "json":
        reply: AsrTranscript = {
            "text": transcript.text,
            "language": transcript.written_language or UNDETERMINED,
            "segments": verbose_segments(transcript, options.segment_words),
            **warnings_field(transcript.notices),
        }
        response: Response = JSONResponse(reply)
    else:
        response = text_response(_to_text(transcript, output, options), options.format)
    name = quote(filename[-_MAX_FILENAME_CHARS:] or "audio", safe="", errors="replace")
    extension = "txt" if output == "text" else output
    response.headers["content-disposition"] = f'attachment; filename="{name}.{extension}"'
    response.headers["asr-engine"] = "voxfleet"
    return with_transcript_headers(response, transcript)


def with_numbered_speakers(transcript: Transcript, names: Collection[str]) -> Transcript:
    """Speakr takes any label but `SPEAKER_00` and so on for a person's name."""
    letters = set(itertools.islice(letter_labels(), len(transcript.speakers)))
    unnamed = (it for it in transcript.speakers if it not in names)
    labels = (it for it in unnamed if it in letters or _LABEL.fullmatch(it))
    return rename_speakers(transcript, {it: f"SPEAKER_{n:02}" for n, it in enumerate(labels)})


def _to_text(transcript: Transcript, output: str, options: FormatOptions) -> str:
    if options.format in SUBTITLE_FORMATS:
        return str(render(transcript, options))
    segments = verbose_segments(transcript)
    if output == "tsv":
        return "start\tend\ttext\n" + "".join(
            f"{round(it['start'] * 1000)}\t{round(it['end'] * 1000)}\t{_line(it)}"
            for it in segments
        )
    return "".join(map(_line, segments))


def _line(segment: VerboseSegment) -> str:
    label = f"[{segment['speaker']}]: " if "speaker" in segment else ""
    return f"{label}{segment['text'].strip()}\n"
