"""POST /v1/audio/transcriptions and /v1/audio/translations."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from voxfleet_gateway.backend import Backend
from voxfleet_gateway.catalog import Model
from voxfleet_gateway.jobs.records import Kind
from voxfleet_gateway.jobs.work import FORMS
from voxfleet_gateway.pipelines.recordings import open_recording
from voxfleet_gateway.pipelines.transcribe import Event, Progress, check, transcribe
from voxfleet_gateway.routes.fields import explaining
from voxfleet_gateway.routes.job_results import TRANSCRIPT_OPTIONS
from voxfleet_gateway.routes.limits import MB, offload
from voxfleet_gateway.routes.responses import (
    Resources,
    event_stream,
    transcript_reply,
    while_connected,
)
from voxfleet_gateway.routes.submissions import Submission, cannot_stream, submit
from voxfleet_gateway.routes.transcription_forms import TranscriptionForm, TranslationForm
from voxfleet_gateway.routes.uploads import Upload, read_upload
from voxfleet_gateway.transcript.formats import (
    Json,
    logprobs,
    render,
    speaker_segment,
    summary,
)
from voxfleet_gateway.transcript.passages import Transcript

router = APIRouter(prefix="/v1/audio", tags=["audio"])


class Mode(BaseModel):
    background: bool = False


@router.post("/transcriptions")
async def create_transcription(request: Request, resources: Resources) -> Response:
    return await _answer(request, resources, Kind.TRANSCRIPTION)


@router.post("/translations")
async def create_translation(request: Request, resources: Resources) -> Response:
    return await _answer(request, resources, Kind.TRANSLATION)


async def _answer(request: Request, resources: contextlib.AsyncExitStack, kind: Kind) -> Response:
    backend: Backend = request.state.backend
    upload = await resources.enter_async_context(read_upload(request))
    with explaining(Mode):
        mode = Mode(background=upload.fields.pop("background", False))
    to_decode = MB * ("known_speaker_references" in upload.fields)
    form = await offload(to_decode, lambda: FORMS[kind].parse(upload.fields))

    async def respond() -> Response:
        transcription = form.transcription(await backend.catalog.resolve(form.model, form.needs))
        recording = await open_recording(backend, upload.file, upload.filename)
        events = transcribe(backend, transcription, recording)
        resources.push_async_callback(events.aclose)
        if isinstance(form, TranscriptionForm) and form.stream:
            return await event_stream(_stream_events(events, form))
        [transcript] = [event async for event in events if isinstance(event, Transcript)]
        # Hours of words take a while to lay out.
        return await asyncio.to_thread(transcript_reply, transcript, form.presentation())

    if mode.background:
        return await _as_job(request, kind, upload, form)
    return await while_connected(request, respond())


async def _as_job(request: Request, kind: Kind, upload: Upload, form: TranslationForm) -> Response:
    backend: Backend = request.state.backend
    if isinstance(form, TranscriptionForm) and form.stream:
        raise cannot_stream("stream")

    async def accept() -> list[Model]:
        model = await backend.catalog.resolve(form.model, form.needs)
        transcription = form.transcription(model)
        recording = await open_recording(backend, upload.file, upload.filename)
        return await check(backend, transcription, recording)

    given = form.model_dump(include=set(TRANSCRIPT_OPTIONS), exclude_unset=True)
    options = {"response_format": form.response_format, **given}
    options |= {"diarize": True} if form.presentation().show_speakers else {}
    submission = Submission(kind, upload.filename, upload.fields, options, upload.file)
    return await submit(request, submission, accept)


async def _stream_events(
    events: AsyncIterator[Event], form: TranscriptionForm
) -> AsyncIterator[Json]:
    numbers = itertools.count()
    async for event in events:
        if isinstance(event, Progress):
            passage = event.passage
            delta: Json = {"delta": passage.text, "progress": event.fraction}
            if form.include:
                delta["logprobs"] = logprobs(passage.result.logprobs)
            if passage.speaker:
                segment = speaker_segment(next(numbers), passage)
                yield {"type": "transcript.text.delta", **delta, "segment_id": segment["id"]}
                yield segment
            else:
                yield {"type": "transcript.text.delta", **delta}
        else:
            result = await asyncio.to_thread(render, event, form.presentation())
            asked = {"result": result} if "response_format" in form.model_fields_set else {}
            yield {"type": "transcript.text.done", **summary(event), **asked}
