"""Turns a request with `background=true` into a job."""

import asyncio
import contextlib
import hashlib
import json
import os
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, BinaryIO

from fastapi import Request, Response
from fastapi.responses import JSONResponse

from voxfleet_gateway.api.openapi import header_parameter, response
from voxfleet_gateway.catalog import ServedModel
from voxfleet_gateway.jobs import records
from voxfleet_gateway.jobs.job import Job
from voxfleet_gateway.jobs.records import JobHeader, JobKind
from voxfleet_gateway.jobs.store import MAX_IDEMPOTENCY_KEY_LENGTH, JobBackend, make_job_id
from voxfleet_gateway.jobs.views import JobObject, view
from voxfleet_shared.errors import ConflictError, InvalidRequestError, NotFoundError

IDEMPOTENCY_KEY = header_parameter("Idempotency-Key")
JOB_ACCEPTED = response("With `background`, a job", header="location") | {"model": JobObject}

_MAX_NAME_CHARS = 255


@dataclass(frozen=True)
class Submission:
    kind: JobKind
    name: str
    fields: dict[str, Any]
    result_options: dict[str, Any]
    audio: BinaryIO | None = None
    work_bytes: int = 0

    def fingerprint(self) -> str:
        digest = hashlib.sha256(json.dumps([self.kind, self.fields], sort_keys=True).encode())
        if self.audio:
            self.audio.seek(0)
            while part := self.audio.read(1 << 20):
                digest.update(part)
        return digest.hexdigest()

    def header(self, models: list[ServedModel], fingerprint: str | None) -> JobHeader:
        model, *others = dict.fromkeys(each.name for each in models)
        return JobHeader(
            format=1,
            kind=self.kind,
            created_at=time.time(),
            model=model,
            other_models=tuple(others),
            embedded_for=None if models[0].needs_encoder else models[0].card.weights,
            # Keep the end, because the extension gives the format of headerless audio.
            name=self.name[-_MAX_NAME_CHARS:].encode(errors="replace").decode(),
            result_options=self.result_options,
            input_bytes=self.audio.seek(0, os.SEEK_END) if self.audio else 0,
            work_bytes=self.work_bytes,
            fingerprint=fingerprint,
        )


async def submit(
    request: Request, submission: Submission, check: Callable[[], Awaitable[list[ServedModel]]]
) -> Response:
    """`check` validates the request, and returns the models that it needs, the main one first.

    A repeated request is not checked again, so it finds its job even while workers are down.
    """
    backend: JobBackend = request.state.backend
    key = _idempotency_key(request)
    async with backend.upload_threads:
        fingerprint = await asyncio.to_thread(submission.fingerprint) if key else None
    job_id, job = make_job_id(key, backend.key), None
    with contextlib.suppress(NotFoundError):
        job = await asyncio.to_thread(backend.jobs.find, job_id)
    job = job or await _add(backend, job_id, submission, await check(), fingerprint)
    if job.header.fingerprint != fingerprint:
        raise ConflictError(
            f"This Idempotency-Key was used for another request, which made {job.id}.",
            code="idempotency_conflict",
        )
    body = await asyncio.to_thread(view, backend, job.folder)
    backend.jobs.changed.set()
    return JSONResponse(body, 202, {"location": f"/v1/jobs/{job.id}"})


def cannot_stream(param: str) -> InvalidRequestError:
    return InvalidRequestError("A job cannot be streamed: fetch its result instead.", param=param)


async def _add(
    backend: JobBackend,
    job_id: str,
    submission: Submission,
    models: list[ServedModel],
    fingerprint: str | None,
) -> Job:
    header = submission.header(models, fingerprint)
    stored = records.StoredRequest(fields=submission.fields)
    async with backend.upload_threads:
        return await asyncio.to_thread(backend.jobs.add, job_id, header, stored, submission.audio)


def _idempotency_key(request: Request) -> str | None:
    key = request.headers.get("idempotency-key", "").strip()
    if len(key) > MAX_IDEMPOTENCY_KEY_LENGTH:
        raise InvalidRequestError(
            f"An Idempotency-Key may have up to {MAX_IDEMPOTENCY_KEY_LENGTH} characters."
        )
    return key or None
