"""A job as the API shows it. These functions read the disk, so call them off the event loop.

The reply types are here and not in `schemas`, because they use the types of the stored format.
"""

import time
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import WithJsonSchema
from typing_extensions import TypedDict

from voxfleet_gateway.asr.transcript import Transcript
from voxfleet_gateway.jobs import records
from voxfleet_gateway.jobs.backoff import Backoff, WaitReason
from voxfleet_gateway.jobs.corrections.revisions import Revision, check_completed
from voxfleet_gateway.jobs.job import WORDS, Job
from voxfleet_gateway.jobs.lease import read_lease
from voxfleet_gateway.jobs.records import CallbackStatus, JobKind, JobMessage, JobOutcome, JobStatus
from voxfleet_gateway.jobs.store import JobBackend, position_of
from voxfleet_gateway.jobs.stored_words import StoredWords
from voxfleet_shared.errors import ConflictError, DamagedJobError
from voxfleet_shared.formats import RedactionKind

_Number = Annotated[int | float, WithJsonSchema({"type": "number"})]
"""A plain `float` would turn the reply's 0 into 0.0."""


class CallbackObject(TypedDict):
    """It has the host and not the URL, which may hold credentials."""

    id: str
    host: str
    status: CallbackStatus
    attempts: int
    next_attempt_at: int | None
    error: str | None


class JobObject(TypedDict):
    id: str
    object: Literal["job"]
    created_at: int
    kind: JobKind | None
    model: str | None
    name: str | None
    response_format: str | None
    progress: _Number
    remaining_seconds: _Number | None
    waiting_for: WaitReason | None
    finished_at: int | None
    expires_at: int | None
    duration: _Number | None
    speakers: dict[str, str | None]
    warnings: list[JobMessage]
    error: JobMessage | None
    metadata: dict[str, Any]
    callback: CallbackObject | None
    keep_audio: bool
    redact: list[RedactionKind]
    edited: bool
    status: JobStatus


class JobList(TypedDict):
    """For the following page, send `next` as `after`."""

    object: Literal["list"]
    data: list[JobObject]
    first_id: str | None
    last_id: str | None
    has_more: bool
    next: str | None


def view(backend: JobBackend, folder: Path, revision: Revision | None = None) -> JobObject:
    """A job that cannot be read shows as failed, so that it can be found and deleted."""
    reply: JobObject = {
        "id": folder.name,
        "object": "job",
        "created_at": int(position_of(folder)[0]),
        "kind": None,
        "model": None,
        "name": None,
        "response_format": None,
        "progress": 0,
        "remaining_seconds": None,
        "waiting_for": None,
        "finished_at": None,
        "expires_at": None,
        "duration": None,
        "speakers": {},
        "warnings": [],
        "error": None,
        "metadata": {},
        "callback": None,
        "keep_audio": False,
        "redact": [],
        "edited": False,
        "status": JobStatus.FAILED,
    }
    try:
        job = Job(folder)
        header = job.header
        reply["kind"], reply["model"], reply["name"] = header.kind, header.model, header.name
        reply["response_format"] = header.result_options.get("response_format")
        reply["metadata"], reply["keep_audio"] = header.metadata, header.keep_audio
        reply["redact"] = list(header.redact)
        reply["callback"] = _callback_object(job)
        pending = reply if job.result.exists() else _with_progress(reply, backend, job)
        # Last, because ending a job removes its lease and its progress.
        revision = revision or Revision.read(job)
        outcome = revision.outcome
        return _with_outcome(reply, backend, revision, outcome) if outcome else pending
    except DamagedJobError as error:
        message = error.message
    except OSError as error:
        message = f"The job cannot be read: {error.strerror}."
    return reply | {"error": JobMessage(code=DamagedJobError.code, message=message)}


def require_completed(job: Job) -> JobOutcome:
    return check_completed(job.outcome())


def load_transcript(job: Job) -> Transcript:
    return Revision.read(job, with_transcript=True).transcript()


def load_words(job: Job) -> StoredWords:
    if not require_completed(job).has_words:
        message = "An earlier release made this speech, without word timings. Submit it again."
        raise ConflictError(message, param="response_format", code="job_has_no_words")
    return records.read(job.result / WORDS, StoredWords)


def _callback_object(job: Job) -> CallbackObject | None:
    if not (callback := job.callback()):
        return None
    is_waiting = callback.status is CallbackStatus.PENDING and callback.attempts
    return {
        "id": callback.id,
        "host": callback.host,
        "status": callback.status,
        "attempts": callback.attempts,
        "next_attempt_at": int(callback.due_at) if is_waiting else None,
        "error": callback.error,
    }


def _with_outcome(
    reply: JobObject, backend: JobBackend, revision: Revision, outcome: JobOutcome
) -> JobObject:
    expiry = backend.jobs.expiry(revision.job, outcome)
    return reply | {
        "status": outcome.status,
        "progress": round(outcome.progress, 3),
        "remaining_seconds": 0 if outcome.status is JobStatus.COMPLETED else None,
        "finished_at": int(outcome.finished_at),
        "expires_at": None if expiry is None else int(expiry),
        "duration": outcome.duration and round(outcome.duration, 3),
        "speakers": {label: revision.names.get(label) for label in revision.labels},
        "edited": revision.edits is not None,
        "warnings": list(outcome.warnings),
        "error": outcome.error,
    }


def _with_progress(reply: JobObject, backend: JobBackend, job: Job) -> JobObject:
    progress = job.progress()
    is_leased = read_lease(job.work).renewed_at + backend.settings.jobs.lease_s > time.time()
    waiting_for = None if is_leased else backend.jobs.backoffs.get(job.id, Backoff()).reason
    if backend.jobs.is_full():
        waiting_for = WaitReason.DISK
    elif not backend.has_workers(job.header):
        waiting_for = WaitReason.WORKERS
    remaining = progress.remaining_s if is_leased and not waiting_for else None
    return reply | {
        "status": JobStatus.RUNNING if is_leased else JobStatus.QUEUED,
        "progress": round(progress.fraction, 3),
        "remaining_seconds": remaining and round(remaining, 1),
        "waiting_for": waiting_for,
    }
