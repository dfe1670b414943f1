"""POST /v1/audio/speech and /v1/audio/speech/normalize."""

import asyncio
import contextlib
import os
import tempfile
from collections.abc import AsyncIterator

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse

from voxfleet_gateway.api import responses
from voxfleet_gateway.api.bodies import read_json
from voxfleet_gateway.api.openai.submissions import Submission, cannot_stream, submit
from voxfleet_gateway.api.openapi import AUDIO_TYPES, JOB_ACCEPTED, json_body, response
from voxfleet_gateway.api.responses import Resources
from voxfleet_gateway.audio.encoding import OUTPUT_RATE, StreamEncoder, encoder_delay_s, media_type
from voxfleet_gateway.audio.samples import Samples
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.catalog import ServedModel
from voxfleet_gateway.jobs.records import JobKind
from voxfleet_gateway.jobs.speech import estimate_disk_bytes
from voxfleet_gateway.limits import offload
from voxfleet_gateway.schemas.jobs import JobFields, Metadata, Url
from voxfleet_gateway.schemas.json_parsing import Json
from voxfleet_gateway.schemas.notices import warnings_field
from voxfleet_gateway.schemas.speech import (
    SpeechDelta,
    SpeechEvent,
    SpeechFields,
    SpeechUsage,
    SpokenText,
)
from voxfleet_gateway.tts import pipeline
from voxfleet_gateway.tts.frontend.chunker import TextChunk
from voxfleet_gateway.tts.replies import delayed, speech_notices, word_list
from voxfleet_gateway.tts.words import ChunkWords
from voxfleet_shared.config import MB
from voxfleet_shared.formats import AudioFormat

router = APIRouter(prefix="/v1/audio", tags=["audio"])

_TOKENS_PER_SECOND = 25
_JOB_NAME_CHARS = 60


@router.post(
    "/speech",
    summary="Generate speech from text",
    openapi_extra=json_body(SpeechFields, callback_url=Url | None, metadata=Metadata | None),
    response_class=Response,
    responses={
        200: response("The speech", *AUDIO_TYPES, warns=True, events=SpeechEvent),
        202: JOB_ACCEPTED,
    },
)
async def create_speech(request: Request, resources: Resources) -> Response:
    backend: Backend = request.state.backend
    fields, job = await read_json(request, _parse_with_job)
    if job:
        return await _submit_job(request, fields, job)

    async def text() -> AsyncIterator[str]:
        yield fields.input

    async def respond() -> Response:
        prepared = await pipeline.prepare_speech(backend, fields)
        steps = pipeline.speak_with_chunks(backend, prepared, text())
        await resources.enter_async_context(contextlib.aclosing(steps))
        speech, format = _MeasuredSpeech(steps), fields.response_format
        if is_sse := fields.stream_format == "sse":
            reply = await responses.event_stream(_events(speech, fields, prepared), abort=True)
        elif fields.stream:
            reply = await responses.byte_stream(_encode(speech, format), media_type(format))
        else:
            reply = await _file_response(backend, speech, format, resources)
        notices = speech_notices(fields, prepared, has_words=is_sse)
        return responses.with_warnings(reply, (each.code for each in notices))

    return await responses.while_connected(request, respond())


@router.post(
    "/speech/normalize",
    summary="Show a text as it would be spoken",
    openapi_extra=json_body(SpeechFields),
    response_model=SpokenText,
    responses={200: response("The spoken text", warns=True)},
)
async def normalize_speech(request: Request) -> Response:
    fields = await read_json(request, pipeline.parse_speech)

    async def respond() -> Response:
        prepared = await pipeline.prepare_speech(request.state.backend, fields)
        text = await pipeline.spoken_text(prepared, fields.input)
        has_words = fields.background or fields.stream_format == "sse"
        notices = speech_notices(fields, prepared, has_words)
        return responses.json_response({"text": text}, notices)

    return await responses.while_connected(request, respond())


def _parse_with_job(given: Json) -> tuple[SpeechFields, JobFields | None]:
    """Some clients add `metadata` to every request, so without a job it is an unknown field."""
    fields = pipeline.parse_speech(given)
    if not (fields.background or given.get("callback_url")):
        return fields, None
    job = JobFields.take_from(given)
    return pipeline.parse_speech(given), job


async def _submit_job(request: Request, fields: SpeechFields, job: JobFields) -> Response:
    backend: Backend = request.state.backend
    if fields.stream_format == "sse":
        raise cannot_stream("stream_format")
    if fields.stream and "stream" in fields.model_fields_set:
        raise cannot_stream("stream")

    async def accept() -> list[ServedModel]:
        return (await pipeline.prepare_speech(backend, fields)).models

    name = " ".join(fields.input.split())[:_JOB_NAME_CHARS]
    given = fields.model_dump(mode="json", exclude_unset=True)
    options = {"response_format": fields.response_format}
    lexicon = backend.settings.lexicon
    size = 100 * len(fields.input)  # The frontend is far slower than parsing.
    work_bytes = await offload(size, lambda: estimate_disk_bytes(fields, lexicon))
    submission = Submission(JobKind.SPEECH, name, given, options, job, work_bytes=work_bytes)
    return await submit(request, submission, accept)


class _MeasuredSpeech:
    """Passes words and audio on, and adds up the duration. No audio at all is an error."""

    def __init__(self, steps: AsyncIterator[pipeline.Step]) -> None:
        self.seconds = 0.0
        self._steps = steps

    async def __aiter__(self) -> AsyncIterator[ChunkWords | Samples]:
        async for step in self._steps:
            if not isinstance(step, TextChunk):
                self.seconds += 0 if isinstance(step, ChunkWords) else len(step) / OUTPUT_RATE
                yield step
        if not self.seconds:
            raise pipeline.empty_input_error()

    def blocks(self) -> AsyncIterator[Samples]:
        return (step async for step in self if not isinstance(step, ChunkWords))


async def _encode(speech: _MeasuredSpeech, format: AudioFormat) -> AsyncIterator[bytes]:
    encoder = StreamEncoder(format)
    async for block in speech.blocks():
        yield await asyncio.to_thread(encoder.feed, block)
    yield encoder.finish()


async def _events(
    speech: _MeasuredSpeech, fields: SpeechFields, request: pipeline.SpeechRequest
) -> AsyncIterator[SpeechEvent]:
    encoder = StreamEncoder(fields.response_format)
    delay_s = encoder_delay_s(fields.response_format, is_stream=True)
    async for step in speech:
        if not isinstance(step, ChunkWords):
            for delta in _deltas(await asyncio.to_thread(encoder.feed, step)):
                yield delta
        elif fields.timestamp_granularities and step.words:
            yield {"type": "speech.audio.words", **word_list(delayed(step.words, delay_s))}
    for delta in _deltas(encoder.finish()):
        yield delta
    read, spoken = len(fields.input), round(speech.seconds * _TOKENS_PER_SECOND)
    usage = SpeechUsage(input_tokens=read, output_tokens=spoken, total_tokens=read + spoken)
    notices = speech_notices(fields, request, has_words=True)
    yield {"type": "speech.audio.done", "usage": usage, **warnings_field(notices)}


def _deltas(audio: bytes) -> list[SpeechDelta]:
    return [{"type": "speech.audio.delta", "audio": part} for part in responses.base64_parts(audio)]


async def _file_response(
    backend: Backend, speech: _MeasuredSpeech, format: AudioFormat, resources: Resources
) -> Response:
    file = resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    writer = responses.TempAudioWriter(format, file, backend.volume)
    async for block in speech.blocks():
        await writer.write(block)
    writer.close()
    headers = {"content-length": str(file.seek(0, os.SEEK_END))}
    file.seek(0)
    parts = iter(lambda: file.read(MB), b"")
    return StreamingResponse(parts, headers=headers, media_type=media_type(format))
