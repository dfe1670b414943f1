"""POST /v1/audio/transcriptions and /v1/audio/translations."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse

from voxfleet_gateway.backend import Backend
from voxfleet_gateway.pipelines.transcribe import Event, Progress, transcribe
from voxfleet_gateway.routes.responses import event_stream, while_connected
from voxfleet_gateway.routes.transcription_forms import TranscriptionForm, TranslationForm
from voxfleet_gateway.routes.uploads import read_upload
from voxfleet_gateway.transcript.formats import (
    Format,
    Json,
    Presentation,
    logprobs,
    render,
    summary,
)
from voxfleet_gateway.transcript.passages import Transcript

router = APIRouter(prefix="/v1/audio", tags=["audio"])


async def _until_sent() -> AsyncIterator[contextlib.AsyncExitStack]:
    """Holds the upload and the pipeline until the response is over, however it ends."""
    async with contextlib.AsyncExitStack() as stack:
        yield stack


Resources = Annotated[contextlib.AsyncExitStack, Depends(_until_sent)]


@router.post("/transcriptions")
async def create_transcription(request: Request, resources: Resources) -> Response:
    return await _answer(request, resources, TranscriptionForm)


@router.post("/translations")
async def create_translation(request: Request, resources: Resources) -> Response:
    return await _answer(request, resources, TranslationForm)


async def _answer(
    request: Request, resources: contextlib.AsyncExitStack, kind: type[TranslationForm]
) -> Response:
    backend: Backend = request.app.state.backend
    upload = await resources.enter_async_context(read_upload(request))
    form = kind.parse(upload.fields)

    async def respond() -> Response:
        model = await backend.catalog.resolve(form.model, form.capability)
        events = transcribe(backend, form.transcription(model), upload.file, upload.filename)
        resources.push_async_callback(events.aclose)
        if isinstance(form, TranscriptionForm) and form.stream:
            return await event_stream(_stream_events(events, form))
        transcripts = [event async for event in events if isinstance(event, Transcript)]
        return _whole_reply(await _rendered(transcripts[0], form.presentation()), form)

    return await while_connected(request, respond())


async def _rendered(transcript: Transcript, presentation: Presentation) -> Json | str:
    if presentation.format.has_times:  # Hours of words take a while to lay out.
        return await asyncio.to_thread(render, transcript, presentation)
    return render(transcript, presentation)


def _whole_reply(body: Json | str, form: TranslationForm) -> Response:
    if isinstance(body, dict):
        return JSONResponse(body)
    is_vtt = form.response_format is Format.VTT
    return PlainTextResponse(body, media_type="text/vtt" if is_vtt else "text/plain")


async def _stream_events(
    events: AsyncIterator[Event], form: TranscriptionForm
) -> AsyncIterator[Json]:
    async for event in events:
        if isinstance(event, Progress):
            body: Json = {"delta": event.passage.text, "progress": event.fraction}
            if form.include:
                body["logprobs"] = logprobs(event.passage.result.logprobs)
            yield {"type": "transcript.text.delta", **body}
        else:
            result = await _rendered(event, form.presentation())
            asked = {"result": result} if "response_format" in form.model_fields_set else {}
            yield {"type": "transcript.text.done", **summary(event), **asked}
