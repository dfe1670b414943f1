"""/v1/jobs: listing, following, naming speakers, cancelling and deleting.

These read the disk, so they are plain functions, which the framework runs in threads.
"""

import asyncio
import contextlib
import itertools
import re
from collections.abc import Iterable
from typing import Annotated, Any

from fastapi import APIRouter, Request
from pydantic import BeforeValidator, Field

from voxfleet_gateway.api.bodies import nested, read_json
from voxfleet_gateway.jobs.job import Job
from voxfleet_gateway.jobs.records import Status
from voxfleet_gateway.jobs.store import LONGEST_KEY, JobBackend, id_for, place_of
from voxfleet_gateway.jobs.views import Json, completed, view, views
from voxfleet_gateway.schemas.fields import Fields, Name, at_most, explaining
from voxfleet_gateway.schemas.transcription import SpeakerName
from voxfleet_gateway.storage.files import writing_to
from voxfleet_gateway.storage.index import Place
from voxfleet_gateway.storage.volume import BLOCK_BYTES
from voxfleet_shared.errors import (
    DamagedJobError,
    DiskFullError,
    InvalidRequestError,
    NotFoundError,
)
from voxfleet_shared.validation import ONE_AS_LIST, unknown

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])

_MOST_SPEAKERS = 1000
_CURSOR = re.compile(r"(job_\w+)@(\d+\.?\d*)")


def _few_enough(speakers: Any) -> Any:
    """pydantic counts a dictionary only after it has checked every item."""
    if isinstance(speakers, dict) and len(speakers) > _MOST_SPEAKERS:
        raise ValueError(f"should have at most {_MOST_SPEAKERS:,} items, not {len(speakers):,}")
    return speakers


class JobPage(Fields):
    limit: Annotated[int, Field(ge=1, le=100)] = 20
    after: Name | None = None
    status: Annotated[list[Status], at_most(20), ONE_AS_LIST] = list(Status)
    idempotency_key: Annotated[str, Field(max_length=LONGEST_KEY)] | None = None


class Renaming(Fields):
    speakers: Annotated[
        dict[Name, SpeakerName | None],
        Field(max_length=_MOST_SPEAKERS),
        BeforeValidator(_few_enough),
    ]


@router.get("")
def list_jobs(request: Request) -> Json:
    backend: JobBackend = request.state.backend
    with explaining(JobPage):
        page = JobPage.model_validate(nested(request.query_params.multi_items()))
    wanted = views(backend, _places(backend, page), page.status)
    found = list(itertools.islice(wanted, page.limit + 1))
    data, has_more = [job for _, job in found[: page.limit]], len(found) > page.limit
    return {
        "object": "list",
        "data": data,
        "first_id": data[0]["id"] if data else None,
        "last_id": data[-1]["id"] if data else None,
        "has_more": has_more,
        "next": _cursor(found[-2][0]) if has_more else None,
    }


@router.get("/{job_id}")
def retrieve_job(job_id: str, request: Request) -> Json:
    backend: JobBackend = request.state.backend
    return view(backend, backend.jobs.folder_of(job_id))


@router.patch("/{job_id}")
async def name_speakers(job_id: str, request: Request) -> Json:
    with explaining(Renaming):
        names = (await read_json(request, Renaming.model_validate)).speakers
    return await asyncio.to_thread(_renamed, request.state.backend, job_id, names)


@router.post("/{job_id}/cancel")
def cancel_job(job_id: str, request: Request) -> Json:
    """A job that has ended stays as it is, with its result."""
    backend: JobBackend = request.state.backend
    folder = backend.jobs.folder_of(job_id)
    with contextlib.suppress(DamagedJobError), writing_to():  # A damaged job shows as failed.
        job = Job(folder)
        if not job.outcome():
            job.cancel_making_room()
    return view(backend, folder)


@router.delete("/{job_id}")
def delete_job(job_id: str, request: Request) -> Json:
    """Cancels a job that has not ended, and removes one that has."""
    backend: JobBackend = request.state.backend
    # On a full disk not even a cancellation can be written, and removing the job makes room.
    with contextlib.suppress(DamagedJobError, DiskFullError), writing_to():
        job = backend.jobs.find(job_id)
        if not job.outcome():
            job.cancel()
            return view(backend, job.folder)
    backend.jobs.remove(job_id)
    return {"id": job_id, "object": "job.deleted", "deleted": True}


def _renamed(backend: JobBackend, job_id: str, names: dict[str, str | None]) -> Json:
    job = backend.jobs.find(job_id)
    labels = completed(job).speakers
    if strange := [label for label in names if label not in labels]:
        message = unknown("speaker", strange[0], labels) if labels else "The job has no speakers."
        raise InvalidRequestError(message, param="speakers")
    with writing_to():
        backend.volume.check_room(BLOCK_BYTES)
        job.rename_speakers(names)
    return view(backend, job.folder)


def _places(backend: JobBackend, page: JobPage) -> Iterable[Place]:
    before = _place(backend, page.after) if page.after else None
    if not page.idempotency_key:
        return backend.jobs.newest(page.status, before)
    with contextlib.suppress(NotFoundError):
        place = place_of(backend.jobs.folder_of(id_for(page.idempotency_key, backend.key)))
        if not before or place < before:
            return [place]
    return []


def _cursor(place: Place) -> str:
    """Unlike an id, it keeps its meaning when the job is deleted."""
    return f"{place[1]}@{place[0]!r}"


def _place(backend: JobBackend, after: str) -> Place:
    if cursor := _CURSOR.fullmatch(after):
        return float(cursor[2]), cursor[1]
    return place_of(backend.jobs.folder_of(after))
