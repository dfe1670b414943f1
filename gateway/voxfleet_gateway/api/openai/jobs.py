"""/v1/jobs: list, follow, cancel and delete jobs, correct them, and download results.

The routes read the disk, so most are plain functions, which FastAPI runs in threads.
"""

import contextlib
import mimetypes
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Annotated, Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse
from pydantic import Field

from voxfleet_gateway.api.bodies import nest_fields, read_json
from voxfleet_gateway.api.openapi import (
    AUDIO_TYPES,
    IF_MATCH,
    json_body,
    query_parameters,
    response,
    transcript_reply,
    with_etag,
)
from voxfleet_gateway.api.responses import (
    Download,
    json_response,
    text_response,
    transcript_response,
    with_warnings,
)
from voxfleet_gateway.asr.diarization.turns import rename_speakers
from voxfleet_gateway.asr.formats import FormatOptions
from voxfleet_gateway.asr.transcript import Transcript
from voxfleet_gateway.audio.encoding import media_type
from voxfleet_gateway.jobs.corrections.revisions import Revision
from voxfleet_gateway.jobs.job import INPUT, SPEECH, Job
from voxfleet_gateway.jobs.records import JobKind, JobStatus
from voxfleet_gateway.jobs.speech import check_speech_file
from voxfleet_gateway.jobs.store import (
    MAX_IDEMPOTENCY_KEY_LENGTH,
    JobBackend,
    make_job_id,
    position_of,
)
from voxfleet_gateway.jobs.updates import update_job
from voxfleet_gateway.jobs.views import (
    JobList,
    JobObject,
    load_words,
    require_completed,
    view,
)
from voxfleet_gateway.limits import offload
from voxfleet_gateway.schemas import transcription as wire
from voxfleet_gateway.schemas.corrections import JobChanges
from voxfleet_gateway.schemas.fields import DeletedObject, Fields, Name, max_items
from voxfleet_gateway.schemas.notices import WORDS_ESTIMATED, Notice
from voxfleet_gateway.schemas.speech import Granularities, SpeechTimings
from voxfleet_gateway.storage.files import writing_to
from voxfleet_gateway.storage.index import Position
from voxfleet_gateway.tts.replies import word_list
from voxfleet_shared import errors
from voxfleet_shared.config import MB
from voxfleet_shared.formats import SUBTITLE_FORMATS, AudioFormat, TranscriptFormat
from voxfleet_shared.validation import ONE_AS_LIST

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])

_CURSOR = re.compile(r"(job_\w+)@(\d+\.?\d*)")
TRANSCRIPT_OPTIONS = {
    "timestamp_granularities": (TranscriptFormat.VERBOSE_JSON,),
    "word_timestamps": tuple(each for each in TranscriptFormat if each.is_json),
    "max_line_width": SUBTITLE_FORMATS,
    "max_line_count": SUBTITLE_FORMATS,
    "max_cue_seconds": SUBTITLE_FORMATS,
}
"""The options that a job keeps for its result, with the formats that each applies to."""
_WORD_FORMATS = (TranscriptFormat.JSON, TranscriptFormat.VERBOSE_JSON, *SUBTITLE_FORMATS)
_TURN_FORMATS = (TranscriptFormat.JSON, TranscriptFormat.DIARIZED_JSON)
_RECORDING_TYPES = ("audio/*", "video/*", "application/octet-stream")
_ResultFormat = TranscriptFormat | AudioFormat


class JobQuery(Fields):
    limit: Annotated[int, Field(ge=1, le=100)] = 20
    after: Name | None = None
    status: Annotated[list[JobStatus], max_items(20), ONE_AS_LIST] = list(JobStatus)
    idempotency_key: Annotated[str, Field(max_length=MAX_IDEMPOTENCY_KEY_LENGTH)] | None = None


class _SpeechQuery(Fields):
    response_format: AudioFormat | None = None


class _WordsQuery(Fields):
    response_format: TranscriptFormat
    timestamp_granularities: Granularities = []
    max_line_width: wire.LineWidth = wire.CueLimits.columns
    max_line_count: wire.LineCount = wire.CueLimits.lines
    max_cue_seconds: wire.CueSeconds = wire.CueLimits.seconds


class _TranscriptQuery(Fields):
    """An option that is left out has the value that the job was submitted with."""

    response_format: TranscriptFormat = TranscriptFormat.JSON
    names: bool = True
    timestamp_granularities: wire.Granularities | None = None
    word_timestamps: bool | None = None
    max_line_width: wire.LineWidth | None = None
    max_line_count: wire.LineCount | None = None
    max_cue_seconds: wire.CueSeconds | None = None


@router.get("", summary="List the jobs, the newest first", openapi_extra=query_parameters(JobQuery))
def list_jobs(request: Request) -> JobList:
    backend: JobBackend = request.state.backend
    query = JobQuery.parse(nest_fields(request.query_params.multi_items()))
    found: list[tuple[Position, JobObject]] = []
    for position in _list_positions(backend, query):
        with contextlib.suppress(errors.NotFoundError):  # It has just been deleted.
            job = view(backend, backend.jobs.folder_of(position[1]))
            if job["status"] in query.status:
                found.append((position, job))
        if len(found) > query.limit:
            break
    data, has_more = [job for _, job in found[: query.limit]], len(found) > query.limit
    return {
        "object": "list",
        "data": data,
        "first_id": data[0]["id"] if data else None,
        "last_id": data[-1]["id"] if data else None,
        "has_more": has_more,
        "next": _format_cursor(found[-2][0]) if has_more else None,
    }


@router.get("/{job_id}", summary="Show a job", responses={200: with_etag(response("The job"))})
def retrieve_job(job_id: str, request: Request, reply: Response) -> JobObject:
    backend: JobBackend = request.state.backend
    folder, revision = backend.jobs.folder_of(job_id), None
    with contextlib.suppress(errors.DamagedJobError, OSError):  # It then shows as failed.
        revision = Revision.read(Job(folder))
        reply.headers["etag"] = revision.etag
    return view(backend, folder, revision)


@router.patch(
    "/{job_id}",
    summary="Correct a job's transcript, or name its speakers",
    openapi_extra=json_body(JobChanges) | {"parameters": [IF_MATCH]},
    responses={200: with_etag(response("The job"))},
)
async def change_job(job_id: str, request: Request, reply: Response) -> JobObject:
    backend: JobBackend = request.state.backend
    changes, etags = await read_json(request, JobChanges.parse), _expected_etags(request)

    def update() -> JobObject:
        revision = update_job(backend, backend.jobs.find(job_id), changes, etags)
        reply.headers["etag"] = revision.etag
        return view(backend, revision.job.folder, revision)

    return await offload(MB, update)  # A short edit may rewrite hours of words.


@router.post("/{job_id}/cancel", summary="Cancel a job, unless it has ended")
def cancel_job(job_id: str, request: Request) -> JobObject:
    """A job that has ended stays as it is, with its result."""
    backend: JobBackend = request.state.backend
    folder = backend.jobs.folder_of(job_id)
    with contextlib.suppress(errors.DamagedJobError), writing_to():  # It then shows as failed.
        job = Job(folder)
        if not job.outcome():
            job.cancel_freeing_space()
    return view(backend, folder)


@router.delete("/{job_id}", summary="Cancel a job, or delete one that has ended")
def delete_job(job_id: str, request: Request) -> JobObject | DeletedObject:
    backend: JobBackend = request.state.backend
    # On a full disk not even a cancellation can be written, and removing the job frees space.
    with contextlib.suppress(errors.DamagedJobError, errors.DiskFullError), writing_to():
        job = backend.jobs.find(job_id)
        if not job.outcome():
            job.cancel()
            return view(backend, job.folder)
    backend.jobs.remove(job_id)
    return {"id": job_id, "object": "job.deleted", "deleted": True}


@router.get(
    "/{job_id}/result",
    summary="Download a job's result",
    openapi_extra=query_parameters(_TranscriptQuery, response_format=_ResultFormat),
    response_model=wire.TranscriptReply | SpeechTimings,
    responses={
        200: with_etag(transcript_reply("The transcript, the speech or its words", *AUDIO_TYPES)),
        206: response("The part of the speech that a Range header asked for", *AUDIO_TYPES),
    },
)
def retrieve_result(job_id: str, request: Request) -> Response:
    backend: JobBackend = request.state.backend
    job = backend.jobs.find(job_id)
    query = nest_fields(request.query_params.multi_items())
    revision = Revision.read(job, with_transcript=True)
    if job.header.kind is not JobKind.SPEECH:
        result = _transcript_result(revision, query)
    elif query.get("response_format") in _WORD_FORMATS:
        return _words_result(job, query)  # It is not the audio, so it does not count as a fetch.
    else:
        result = _speech_result(job, query)
    result.headers["etag"] = revision.etag
    size, outcome = int(result.headers["content-length"]), require_completed(job)
    return Download(result, size, lambda: backend.jobs.mark_fetched(job, outcome))


@router.get(
    "/{job_id}/audio",
    summary="Download the recording of a job that keeps it",
    response_class=Response,
    responses={
        200: response("The recording, as it was sent", *_RECORDING_TYPES),
        206: response("The part that a Range header asked for", *_RECORDING_TYPES),
    },
)
def retrieve_audio(job_id: str, request: Request) -> Response:
    job: Job = request.state.backend.jobs.find(job_id)
    if not job.header.keep_audio:
        message = "The job does not keep its recording: submit it with keep_audio=true."
        raise errors.NotFoundError(message, code="audio_not_found")
    with job.open_input() as file:
        status = os.fstat(file.fileno())
    # The caller chose the name, so it must not make a browser run the file as a page.
    guess = mimetypes.guess_type(f"audio{PurePosixPath(job.header.name).suffix}")[0] or ""
    kind = guess if guess.startswith(("audio/", "video/")) else _RECORDING_TYPES[-1]
    headers = {"x-content-type-options": "nosniff"}
    return FileResponse(job.folder / INPUT, headers=headers, media_type=kind, stat_result=status)


def _speech_result(job: Job, query: dict[str, Any]) -> Response:
    outcome = require_completed(job)
    format = AudioFormat(job.header.result_options["response_format"])
    if query.get("response_format", format) != format:
        message = f"The speech was made as {format}. Its words come as json, srt or vtt."
        raise errors.InvalidRequestError(message, param="response_format")
    _SpeechQuery.parse(query)
    status = check_speech_file(job, outcome, format)
    file = FileResponse(job.result / SPEECH, media_type=media_type(format), stat_result=status)
    return with_warnings(file, (each.code or "" for each in outcome.warnings))


def _words_result(job: Job, query: dict[str, Any]) -> Response:
    fields = _WordsQuery.parse(query)
    outcome, stored, format = require_completed(job), load_words(job), fields.response_format
    notices = [Notice(each.code or "", each.message) for each in outcome.warnings]
    if stored.estimated and all(each.code != WORDS_ESTIMATED.code for each in notices):
        notices.append(WORDS_ESTIMATED)
    seconds = round(outcome.duration or 0, 3)
    if format.is_json:
        return json_response({**word_list(stored.words), "duration": seconds}, notices)
    limits = wire.CueLimits(fields.max_line_width, fields.max_line_count, fields.max_cue_seconds)
    subtitles = text_response(stored.subtitles(format, seconds, limits), format)
    return with_warnings(subtitles, (each.code for each in notices))


def _transcript_result(revision: Revision, query: dict[str, Any]) -> Response:
    header, submitted = revision.job.header, revision.job.header.result_options
    format = submitted.get("response_format", TranscriptFormat.JSON)
    fields = _TranscriptQuery.parse({"response_format": format} | query)
    kept = (it for it in submitted if fields.response_format in TRANSCRIPT_OPTIONS.get(it, ()))
    given = {name: submitted[name] for name in kept}
    given |= fields.model_dump(exclude={"names"}, exclude_none=True)
    options = FormatOptions.of(wire.TranscriptionForm.parse({"model": header.model} | given))
    outcome, transcript = revision.completed(), revision.transcript()
    was_diarized = submitted.get("diarize", False) or revision.labels != outcome.speakers
    has_speakers = was_diarized or transcript.speakers
    if options.format is TranscriptFormat.DIARIZED_JSON and not has_speakers:
        message = "The job was not diarized: submit a transcription with diarize=true."
        raise errors.InvalidRequestError(message, param="response_format")
    is_estimated = any(each.words_estimated for each in transcript.passages)
    if options.list_words and is_estimated and WORDS_ESTIMATED not in transcript.notices:
        transcript = replace(transcript, notices=(*transcript.notices, WORDS_ESTIMATED))
    names = revision.names if fields.names else {}
    options = replace(options, show_speakers=bool(was_diarized or names))
    lists_turns = options.show_speakers and options.format in _TURN_FORMATS
    if lists_turns and revision.edits and not (outcome.speakers and transcript.speakers):
        transcript = _with_unknown_speaker(transcript)
    return transcript_response(rename_speakers(transcript, names), options)


def _with_unknown_speaker(transcript: Transcript) -> Transcript:
    """Turns leave out text with no speaker, which here is just text that no edit has reached."""
    passages = (replace(it, speaker=it.speaker or "unknown") for it in transcript.passages)
    return replace(transcript, passages=tuple(passages))


def _expected_etags(request: Request) -> list[str] | None:
    """A weak tag counts too, because a proxy that compresses a reply weakens its ETag."""
    if not (lines := request.headers.getlist("if-match")):
        return None
    tags = [each.strip().removeprefix("W/").strip('"') for each in ",".join(lines).split(",")]
    return None if "*" in tags else [f'"{each}"' for each in tags]


def _list_positions(backend: JobBackend, query: JobQuery) -> Iterable[Position]:
    before = _parse_cursor(backend, query.after) if query.after else None
    if not query.idempotency_key:
        return backend.jobs.newest(query.status, before)
    with contextlib.suppress(errors.NotFoundError):
        folder = backend.jobs.folder_of(make_job_id(query.idempotency_key, backend.key))
        position = position_of(folder)
        if not before or position < before:
            return [position]
    return []


def _format_cursor(position: Position) -> str:
    """Unlike an id, a cursor stays valid when its job is deleted."""
    return f"{position[1]}@{position[0]!r}"


def _parse_cursor(backend: JobBackend, after: str) -> Position:
    if cursor := _CURSOR.fullmatch(after):
        return float(cursor[2]), cursor[1]
    return position_of(backend.jobs.folder_of(after))
