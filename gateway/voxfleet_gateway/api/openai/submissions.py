"""Turns a request with `background=true` into a job."""

import asyncio
import hashlib
import json
import os
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, BinaryIO

from fastapi import Request, Response
from pydantic_core import to_json

from voxfleet_gateway.catalog import ServedModel
from voxfleet_gateway.jobs.callbacks import new_callback
from voxfleet_gateway.jobs.records import JobHeader, JobKind, StoredRequest
from voxfleet_gateway.jobs.store import MAX_IDEMPOTENCY_KEY_LENGTH, JobBackend, make_job_id
from voxfleet_gateway.jobs.views import view
from voxfleet_gateway.schemas.jobs import JobFields, RecordingJobFields
from voxfleet_shared.errors import ConflictError, InvalidRequestError, NotFoundError
from voxfleet_shared.formats import RedactionKind

_MAX_NAME_CHARS = 255


@dataclass(frozen=True)
class Submission:
    kind: JobKind
    name: str
    fields: dict[str, Any]
    result_options: dict[str, Any]
    job: JobFields
    audio: BinaryIO | None = None
    work_bytes: int = 0
    redact: tuple[RedactionKind, ...] = ()

    def fingerprint(self) -> str:
        request = [self.kind, self.fields | self.job.identity()]
        digest = hashlib.sha256(json.dumps(request, sort_keys=True).encode())
        if self.audio:
            self.audio.seek(0)
            while part := self.audio.read(1 << 20):
                digest.update(part)
        return digest.hexdigest()


async def submit(
    request: Request, submission: Submission, check: Callable[[], Awaitable[list[ServedModel]]]
) -> Response:
    """`check` validates the request, and returns the models that it needs, the main one first.

    A repeated request is not checked again, so it finds its job even while workers are down.
    """
    backend: JobBackend = request.state.backend
    key = request.headers.get("idempotency-key", "").strip() or None
    if key and len(key) > MAX_IDEMPOTENCY_KEY_LENGTH:
        message = f"An Idempotency-Key may have up to {MAX_IDEMPOTENCY_KEY_LENGTH} characters."
        raise InvalidRequestError(message)
    async with backend.upload_threads:
        fingerprint = await asyncio.to_thread(submission.fingerprint) if key else None
    job_id, audio = make_job_id(key, backend.key), submission.audio
    try:
        job = await asyncio.to_thread(backend.jobs.find, job_id)
    except NotFoundError:
        own = submission.job
        callback = new_callback(own.callback_url, backend.settings) if own.callback_url else None
        main, *others = await check()
        header = JobHeader(
            format=1,
            kind=submission.kind,
            created_at=time.time(),
            model=main.name,
            other_models=tuple(dict.fromkeys(it.name for it in others if it.name != main.name)),
            embedded_for=None if main.needs_encoder else main.card.weights,
            # Keep the end, because the extension gives the format of headerless audio.
            name=submission.name[-_MAX_NAME_CHARS:].encode(errors="replace").decode(),
            result_options=submission.result_options,
            input_bytes=audio.seek(0, os.SEEK_END) if audio else 0,
            work_bytes=submission.work_bytes,
            fingerprint=fingerprint,
            metadata=own.metadata or {},
            keep_audio=isinstance(own, RecordingJobFields) and own.keep_audio,
            redact=submission.redact,
            has_callback=callback is not None,
        )
        stored = StoredRequest(fields=submission.fields)
        async with backend.upload_threads:
            job = await asyncio.to_thread(backend.jobs.add, job_id, header, stored, audio, callback)
    if job.header.fingerprint != fingerprint:
        message = f"This Idempotency-Key was used for another request, which made {job.id}."
        raise ConflictError(message, code="idempotency_conflict")
    body = await asyncio.to_thread(view, backend, job.folder)
    backend.jobs.changed.set()
    return Response(to_json(body), 202, {"location": f"/v1/jobs/{job.id}"}, "application/json")


def cannot_stream(param: str) -> InvalidRequestError:
    return InvalidRequestError("A job cannot be streamed: fetch its result instead.", param=param)
