"""A job as the routes show it. These block, so use them off the event loop."""

import contextlib
import time
from collections.abc import Container, Iterable, Iterator
from pathlib import Path
from typing import Any

from voxfleet_gateway.asr.transcript import Transcript
from voxfleet_gateway.jobs import records
from voxfleet_gateway.jobs.backoff import WaitReason
from voxfleet_gateway.jobs.job import TRANSCRIPT, Job
from voxfleet_gateway.jobs.lease import tenure_of
from voxfleet_gateway.jobs.records import Outcome, Status
from voxfleet_gateway.jobs.store import JobBackend, place_of
from voxfleet_gateway.jobs.stored_transcript import StoredTranscript, from_stored
from voxfleet_gateway.jobs.work import has_workers
from voxfleet_gateway.storage.index import Place
from voxfleet_shared.errors import ConflictError, DamagedJobError, NotFoundError

Json = dict[str, Any]

_UNKNOWN: Json = {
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
}


def view(backend: JobBackend, folder: Path) -> Json:
    """A job that cannot be read shows as failed, so that it can be found and deleted."""
    body = {"id": folder.name, "object": "job", "created_at": int(place_of(folder)[0]), **_UNKNOWN}
    try:
        job = Job(folder)
        body |= job.header.model_dump(include={"kind", "model", "name"})
        body["response_format"] = job.header.result_options.get("response_format")
        pending = {} if job.result.exists() else _pending(backend, job)
        outcome = job.outcome()  # Last, because ending a job removes its lease and its progress.
        return body | (_ended(backend, job, outcome) if outcome else pending)
    except (DamagedJobError, OSError) as error:
        message = f"The job cannot be read: {error.strerror}." if isinstance(error, OSError) else ""
        fault = {"code": DamagedJobError.code, "message": message or str(error)}
        return body | {"status": Status.FAILED, "error": fault}


def views(
    backend: JobBackend, places: Iterable[Place], statuses: Container[Status]
) -> Iterator[tuple[Place, Json]]:
    for place in places:
        with contextlib.suppress(NotFoundError):
            if (job := view(backend, backend.jobs.folder_of(place[1])))["status"] in statuses:
                yield place, job


def completed(job: Job) -> Outcome:
    if not (outcome := job.outcome()):
        raise ConflictError("The job has not finished yet.", code="job_not_finished")
    if outcome.error:
        raise ConflictError(f"The job failed: {outcome.error.message}", code="job_failed")
    if outcome.status is not Status.COMPLETED:
        raise ConflictError("The job was cancelled.", code="job_cancelled")
    return outcome


def transcript_of(job: Job) -> Transcript:
    outcome = completed(job)
    stored = records.read(job.result / TRANSCRIPT, StoredTranscript)
    return from_stored(stored, job.header.kind, outcome)


def _ended(backend: JobBackend, job: Job, outcome: Outcome) -> Json:
    expiry, names = backend.jobs.expiry(job, outcome), job.names()
    return outcome.model_dump(include={"status", "warnings", "error"}) | {
        "progress": round(outcome.progress, 3),
        "remaining_seconds": 0 if outcome.status is Status.COMPLETED else None,
        "finished_at": int(outcome.finished_at),
        "expires_at": expiry and int(expiry),
        "duration": outcome.duration and round(outcome.duration, 3),
        "speakers": {label: names.get(label) for label in outcome.speakers},
    }


def _pending(backend: JobBackend, job: Job) -> Json:
    progress = job.progress()
    is_held = tenure_of(job.work).renewed_at + backend.settings.jobs.lease_s > time.time()
    waiting_for = _lacking(backend, job, is_held)
    remaining = progress.remaining_s if is_held and not waiting_for else None
    return {
        "status": Status.RUNNING if is_held else Status.QUEUED,
        "progress": round(progress.fraction, 3),
        "remaining_seconds": remaining and round(remaining, 1),
        "waiting_for": waiting_for,
    }


def _lacking(backend: JobBackend, job: Job, is_held: bool) -> WaitReason | None:
    if backend.jobs.is_full():
        return WaitReason.DISK
    if not has_workers(backend, job.header):
        return WaitReason.WORKERS
    return None if is_held else backend.jobs.backoffs.of(job.id).lack
