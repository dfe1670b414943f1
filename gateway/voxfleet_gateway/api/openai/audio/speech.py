"""POST /v1/audio/speech."""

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
from voxfleet_gateway.audio.encoding import OUTPUT_RATE, StreamEncoder, media_type
from voxfleet_gateway.audio.samples import Samples
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.catalog import ServedModel
from voxfleet_gateway.jobs.records import JobKind
from voxfleet_gateway.jobs.speech import estimate_disk_bytes
from voxfleet_gateway.limits import offload
from voxfleet_gateway.schemas.notices import warnings_field
from voxfleet_gateway.schemas.speech import SpeechEvent, SpeechFields, SpeechUsage
from voxfleet_gateway.tts import pipeline
from voxfleet_gateway.tts.voices.directory import VoiceDirectory
from voxfleet_gateway.tts.voices.selection import VoiceSelection
from voxfleet_shared.config import MB
from voxfleet_shared.formats import AudioFormat

router = APIRouter(prefix="/v1/audio", tags=["audio"])

_TOKENS_PER_SECOND = 25
_JOB_NAME_CHARS = 60


@router.post(
    "/speech",
    summary="Generate speech from text",
    openapi_extra=json_body(SpeechFields),
    response_class=Response,
    responses={
        200: response("The speech", *AUDIO_TYPES, warns=True, events=SpeechEvent),
        202: JOB_ACCEPTED,
    },
)
async def create_speech(request: Request, resources: Resources) -> Response:
    backend: Backend = request.state.backend
    fields = await read_json(request, pipeline.parse_speech)
    if fields.background:
        return await _submit_job(request, fields)

    async def text() -> AsyncIterator[str]:
        yield fields.input

    async def respond() -> Response:
        speech = await _build_request(backend, fields)
        selection, audio = speech.selection, pipeline.speak(backend, speech, text())
        await resources.enter_async_context(contextlib.aclosing(audio))
        blocks, format = _MeasuredAudio(audio), fields.response_format
        if fields.stream_format == "sse":
            reply = await responses.event_stream(_events(blocks, fields, selection), abort=True)
        elif fields.stream:
            reply = await responses.byte_stream(_encode(blocks, format), media_type(format))
        else:
            reply = await _file_response(backend, blocks, format, resources)
        codes = [f"{name}_ignored" for name in pipeline.ignored_fields(fields, selection)]
        return responses.with_warnings(reply, codes + [each.code for each in selection.notices])

    return await responses.while_connected(request, respond())


async def _build_request(backend: Backend, fields: SpeechFields) -> pipeline.SpeechRequest:
    selection = await VoiceDirectory(backend).select(fields.model, fields.voice, fields.language)
    # Validation searches the whole text for each entry of the lexicon.
    size, lexicon = len(fields.input) * (1 + len(fields.lexicon) // 100), backend.settings.lexicon
    return await offload(size, lambda: pipeline.speech_request(fields, selection, lexicon))


async def _submit_job(request: Request, fields: SpeechFields) -> Response:
    backend: Backend = request.state.backend
    if fields.stream_format == "sse":
        raise cannot_stream("stream_format")
    if fields.stream and "stream" in fields.model_fields_set:
        raise cannot_stream("stream")

    async def accept() -> list[ServedModel]:
        return [voice.model for voice in (await _build_request(backend, fields)).selection.voices]

    name = " ".join(fields.input.split())[:_JOB_NAME_CHARS]
    given = fields.model_dump(mode="json", exclude_unset=True, exclude={"background"})
    options = {"response_format": fields.response_format}
    lexicon = backend.settings.lexicon
    size = len(fields.input) * (100 if lexicon or fields.lexicon else 1)  # A lexicon is slow.
    work_bytes = await offload(size, lambda: estimate_disk_bytes(fields, lexicon))
    submission = Submission(JobKind.SPEECH, name, given, options, work_bytes=work_bytes)
    return await submit(request, submission, accept)


class _MeasuredAudio:
    """Passes audio on and adds up its duration. No audio at all is an error."""

    def __init__(self, blocks: AsyncIterator[Samples]) -> None:
        self.seconds = 0.0
        self._blocks = blocks

    async def __aiter__(self) -> AsyncIterator[Samples]:
        async for block in self._blocks:
            self.seconds += len(block) / OUTPUT_RATE
            yield block
        if not self.seconds:
            raise pipeline.empty_input_error()


async def _encode(blocks: _MeasuredAudio, format: AudioFormat) -> AsyncIterator[bytes]:
    encoder = StreamEncoder(format)
    async for block in blocks:
        yield await asyncio.to_thread(encoder.feed, block)
    yield encoder.finish()


async def _events(
    blocks: _MeasuredAudio, fields: SpeechFields, selection: VoiceSelection
) -> AsyncIterator[SpeechEvent]:
    async for data in _encode(blocks, fields.response_format):
        for part in responses.base64_parts(data):
            yield {"type": "speech.audio.delta", "audio": part}
    read, spoken = len(fields.input), round(blocks.seconds * _TOKENS_PER_SECOND)
    usage = SpeechUsage(input_tokens=read, output_tokens=spoken, total_tokens=read + spoken)
    yield {"type": "speech.audio.done", "usage": usage, **warnings_field(selection.notices)}


async def _file_response(
    backend: Backend, blocks: _MeasuredAudio, format: AudioFormat, resources: Resources
) -> Response:
    file = resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    writer = responses.TempAudioWriter(format, file, backend.volume)
    async for block in blocks:
        await writer.write(block)
    writer.close()
    headers = {"content-length": str(file.seek(0, os.SEEK_END))}
    file.seek(0)
    parts = iter(lambda: file.read(MB), b"")
    return StreamingResponse(parts, headers=headers, media_type=media_type(format))
