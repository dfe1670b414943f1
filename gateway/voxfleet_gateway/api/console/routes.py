"""The console: a page of static files, and the one route that it needs beyond the API."""

from pathlib import Path
from typing import Annotated, Literal

from fastapi import APIRouter, Request, Response
from pydantic import Field
from starlette.staticfiles import StaticFiles

from voxfleet_gateway.api.bodies import read_json
from voxfleet_gateway.api.responses import transcript_response
from voxfleet_gateway.asr.formats import FormatOptions
from voxfleet_gateway.asr.transcript import Passage, Transcript
from voxfleet_gateway.schemas.fields import Fields, max_items
from voxfleet_gateway.schemas.json_parsing import Json
from voxfleet_gateway.schemas.transcription import SpeakerName
from voxfleet_shared.formats import TranscriptFormat
from voxfleet_shared.transcription import DecodingOptions, Word

router = APIRouter(include_in_schema=False)

_FILES = StaticFiles(directory=Path(__file__).with_name("static"))
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "media-src blob:",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With these two the browser refuses to read any string as markup.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",  # An upgrade must not mix old modules with new.
}
_MAX_WORDS = 500
"""Per line. A window holds fewer, and cutting a line into cues takes quadratic time."""

_Seconds = Annotated[float, Field(ge=0, le=1e7)]


class _SubtitleWord(Fields):
    text: Annotated[str, Field(min_length=1, max_length=1000)]
    start: _Seconds
    end: _Seconds


class _SubtitleLine(Fields):
    words: Annotated[list[_SubtitleWord], Field(min_length=1), max_items(_MAX_WORDS)]
    speaker: SpeakerName | None = None

    def passage(self) -> Passage:
        words = tuple(Word(**word.model_dump()) for word in self.words)
        text = "".join(word.text for word in words)
        return Passage(text, words[0].start, words[-1].end, words, speaker=self.speaker)


class _SubtitleFields(Fields):
    response_format: Literal["srt", "vtt", "markdown"]
    duration: _Seconds
    lines: Annotated[list[_SubtitleLine], max_items(50_000)]


@router.api_route("/", methods=["GET", "HEAD"])
async def page(request: Request) -> Response:
    return await asset(request, "index.html")


@router.api_route("/console/{path:path}", methods=["GET", "HEAD"])
async def asset(request: Request, path: str) -> Response:
    response = await _FILES.get_response(path, request.scope)
    response.headers.update(_HEADERS)
    return response


@router.post("/console/subtitles")
async def subtitles(request: Request) -> Response:
    """A streamed transcript is not stored, so the page sends its words back to be formatted."""
    return await read_json(request, _render_subtitles)


def _render_subtitles(fields: Json) -> Response:
    parsed = _SubtitleFields.parse(fields)
    passages = tuple(line.passage() for line in parsed.lines)
    transcript = Transcript(passages, parsed.duration, DecodingOptions())
    return transcript_response(transcript, FormatOptions(TranscriptFormat(parsed.response_format)))
