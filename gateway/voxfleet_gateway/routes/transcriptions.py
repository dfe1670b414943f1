"""POST /v1/audio/transcriptions and /v1/audio/translations."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse

from voxfleet_gateway.audio.decoding import Recording
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.pipelines.transcribe import Event, Progress, transcribe
from voxfleet_gateway.routes.responses import (
    Resources,
    event_stream,
    while_connected,
    with_warnings,
)
from voxfleet_gateway.routes.transcription_forms import TranscriptionForm, TranslationForm
from voxfleet_gateway.routes.uploads import read_upload
from voxfleet_gateway.transcript.formats import (
    Format,
    Json,
    Presentation,
    logprobs,
    render,
    speaker_segment,
    summary,
)
from voxfleet_gateway.transcript.passages import Transcript

router = APIRouter(prefix="/v1/audio", tags=["audio"])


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
        model = await backend.catalog.resolve(form.model, form.needs)
        transcription = form.transcription(model)
        recording = await asyncio.to_thread(Recording, upload.file, upload.filename)
        events = transcribe(backend, transcription, recording)
        resources.push_async_callback(events.aclose)
        if isinstance(form, TranscriptionForm) and form.stream:
            return await event_stream(_stream_events(events, form))
        [transcript] = [event async for event in events if isinstance(event, Transcript)]
        response = _whole_reply(await _rendered(transcript, form.presentation()), form)
        return with_warnings(response, (notice.code for notice in transcript.notices))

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
    numbers = itertools.count()
    async for event in events:
        if isinstance(event, Progress):
            passage = event.passage
            delta: Json = {"delta": passage.text, "progress": event.fraction}
            if form.include:
                delta["logprobs"] = logprobs(passage.result.logprobs)
            if form.response_format is Format.DIARIZED_JSON:
                segment = speaker_segment(next(numbers), passage)
                yield {"type": "transcript.text.delta", **delta, "segment_id": segment["id"]}
                yield segment
            else:
                yield {"type": "transcript.text.delta", **delta}
        else:
            result = await _rendered(event, form.presentation())
            asked = {"result": result} if "response_format" in form.model_fields_set else {}
            yield {"type": "transcript.text.done", **summary(event), **asked}
