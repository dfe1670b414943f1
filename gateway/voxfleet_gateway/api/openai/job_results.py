"""GET /v1/jobs/{id}/result."""

from dataclasses import replace
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse

from voxfleet_gateway.api.bodies import nested
from voxfleet_gateway.api.responses import Download, transcript_reply, with_warnings
from voxfleet_gateway.asr.diarization.labels import renamed
from voxfleet_gateway.asr.formats import FormatOptions
from voxfleet_gateway.audio.encoding import AudioFormat
from voxfleet_gateway.jobs.job import SPEECH, Job
from voxfleet_gateway.jobs.records import Kind
from voxfleet_gateway.jobs.store import JobBackend
from voxfleet_gateway.jobs.stored_speech import checked_speech
from voxfleet_gateway.jobs.views import completed, transcript_of
from voxfleet_gateway.jobs.work import FORMS
from voxfleet_gateway.schemas.fields import Fields, explaining
from voxfleet_gateway.schemas.notices import WORDS_ESTIMATED
from voxfleet_gateway.schemas.transcription import TranscriptFormat
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.transcription import Segment

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])

_SUBTITLES = (TranscriptFormat.SRT, TranscriptFormat.VTT)
TRANSCRIPT_OPTIONS = {
    "timestamp_granularities": (TranscriptFormat.VERBOSE_JSON,),
    "max_line_width": _SUBTITLES,
    "max_line_count": _SUBTITLES,
    "max_cue_seconds": _SUBTITLES,
}
"""With the formats that each applies to."""


class _SpeechQuery(Fields):
    response_format: AudioFormat | None = None


class TranscriptQuery(Fields):
    response_format: TranscriptFormat = TranscriptFormat.JSON
    names: bool = True
    # The transcription's form checks these.
    timestamp_granularities: Any = None
    max_line_width: Any = None
    max_line_count: Any = None
    max_cue_seconds: Any = None


@router.get("/{job_id}/result")
def retrieve_result(job_id: str, request: Request) -> Response:
    backend: JobBackend = request.state.backend
    job = backend.jobs.find(job_id)
    write = _speech if job.header.kind is Kind.SPEECH else _transcript
    response = write(job, nested(request.query_params.multi_items()))
    size, outcome = int(response.headers["content-length"]), completed(job)
    return Download(response, size, lambda: backend.jobs.mark_fetched(job, outcome))


def _speech(job: Job, query: dict[str, Any]) -> Response:
    outcome, format = completed(job), AudioFormat(job.header.result_options["response_format"])
    with explaining(_SpeechQuery):
        asked = _SpeechQuery.model_validate(query).response_format
    if asked not in (None, format):
        raise InvalidRequestError(f"The speech was made as {format}.", param="response_format")
    status = checked_speech(job, outcome, format)
    response = FileResponse(job.result / SPEECH, media_type=format.media_type, stat_result=status)
    return with_warnings(response, (each.code or "" for each in outcome.warnings))


def _transcript(job: Job, query: dict[str, Any]) -> Response:
    first_asked = job.header.result_options.get("response_format", TranscriptFormat.JSON)
    with explaining(TranscriptQuery):
        asked = TranscriptQuery.model_validate({"response_format": first_asked} | query)
    presentation, transcript = _presentation(job, asked), transcript_of(job)
    was_diarized = job.header.result_options.get("diarize", False)
    if presentation.format is TranscriptFormat.DIARIZED_JSON and not (
        was_diarized or transcript.speakers
    ):
        raise InvalidRequestError(
            "The job did not tell speakers apart: submit it with diarize=true.",
            param="response_format",
        )
    is_estimated = any(isinstance(each.result, Segment) for each in transcript.passages)
    if presentation.list_words and is_estimated and WORDS_ESTIMATED not in transcript.notices:
        transcript = replace(transcript, notices=(*transcript.notices, WORDS_ESTIMATED))
    names = job.names() if asked.names else {}
    presentation = replace(presentation, show_speakers=bool(was_diarized or names))
    return transcript_reply(renamed(transcript, names), presentation)


def _presentation(job: Job, asked: TranscriptQuery) -> FormatOptions:
    """The options that the job was submitted with hold for the formats that they apply to."""
    kept = {
        name: value
        for name, value in job.header.result_options.items()
        if asked.response_format in TRANSCRIPT_OPTIONS.get(name, ())
    }
    fields = kept | asked.model_dump(exclude={"names"}, exclude_none=True)
    return FormatOptions.of(FORMS[job.header.kind].parse({"model": job.header.model} | fields))
