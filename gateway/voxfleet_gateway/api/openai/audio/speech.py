"""POST /v1/audio/speech."""

import asyncio
import contextlib
import os
import tempfile
from collections.abc import AsyncIterator
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse

from voxfleet_gateway.api.bodies import read_json
from voxfleet_gateway.api.openai.submissions import Submission, cannot_stream, submit
from voxfleet_gateway.api.responses import (
    Resources,
    base64_parts,
    byte_stream,
    event_stream,
    while_connected,
    with_warnings,
)
from voxfleet_gateway.audio.encoding import OUTPUT_RATE, AudioFormat, FileEncoder, StreamEncoder
from voxfleet_gateway.audio.levels import Samples
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.catalog import ServedModel
from voxfleet_gateway.jobs.records import Kind
from voxfleet_gateway.jobs.room import room_for
from voxfleet_gateway.limits import offload
from voxfleet_gateway.schemas.speech import SpeechFields
from voxfleet_gateway.tts.pipeline import SpeechRequest, speak
from voxfleet_gateway.tts.request import (
    ignored_fields,
    nothing_to_say,
    parse_speech,
    speech_request,
)
from voxfleet_gateway.tts.voices.directory import VoiceDirectory
from voxfleet_gateway.tts.voices.selection import VoiceSelection

router = APIRouter(prefix="/v1/audio", tags=["audio"])

_TOKENS_PER_SECOND = 25
_READ_BYTES = 1 << 20
_NAME_CHARACTERS = 60


@router.post("/speech")
async def create_speech(request: Request, resources: Resources) -> Response:
    backend: Backend = request.state.backend
    fields = await read_json(request, parse_speech)
    if fields.background:
        return await _as_job(request, fields)

    async def text() -> AsyncIterator[str]:
        yield fields.input

    async def respond() -> Response:
        cast = await VoiceDirectory(backend).select(fields.model, fields.voice, fields.language)
        sound = speak(backend, await _speech(backend, fields, cast), text())
        await resources.enter_async_context(contextlib.aclosing(sound))
        blocks, format = _Counted(sound), fields.response_format
        if fields.stream_format == "sse":
            response = await event_stream(_events(blocks, fields, cast), abort=True)
        elif fields.stream:
            response = await byte_stream(_encoded(blocks, format), format.media_type)
        else:
            response = await _whole(backend, blocks, format, resources)
        ignored = [f"{name}_ignored" for name in ignored_fields(fields, cast)]
        return with_warnings(response, ignored + [notice.code for notice in cast.notices])

    return await while_connected(request, respond())


async def _speech(backend: Backend, fields: SpeechFields, cast: VoiceSelection) -> SpeechRequest:
    """It searches the whole text for each entry of the lexicon."""
    size = len(fields.input) * (1 + len(fields.lexicon) // 100)
    return await offload(size, lambda: speech_request(fields, cast, backend.settings.lexicon))


async def _as_job(request: Request, fields: SpeechFields) -> Response:
    backend: Backend = request.state.backend
    if fields.stream_format == "sse":
        raise cannot_stream("stream_format")
    if fields.stream and "stream" in fields.model_fields_set:
        raise cannot_stream("stream")

    async def accept() -> list[ServedModel]:
        cast = await VoiceDirectory(backend).select(fields.model, fields.voice, fields.language)
        await _speech(backend, fields, cast)
        return [voice.model for voice in cast.voices]

    name = " ".join(fields.input.split())[:_NAME_CHARACTERS]
    given = fields.model_dump(mode="json", exclude_unset=True, exclude={"background"})
    options = {"response_format": fields.response_format}
    lexicon = backend.settings.lexicon
    size = len(fields.input) * (100 if lexicon or fields.lexicon else 1)  # A lexicon is slow.
    room = await offload(size, lambda: room_for(fields, lexicon))
    submission = Submission(Kind.SPEECH, name, given, options, work_bytes=room)
    return await submit(request, submission, accept)


class _Counted:
    def __init__(self, blocks: AsyncIterator[Samples]) -> None:
        self.seconds = 0.0
        self._blocks = blocks

    async def __aiter__(self) -> AsyncIterator[Samples]:
        async for block in self._blocks:
            self.seconds += len(block) / OUTPUT_RATE
            yield block
        if not self.seconds:
            raise nothing_to_say()


async def _encoded(blocks: _Counted, format: AudioFormat) -> AsyncIterator[bytes]:
    encoder = StreamEncoder(format)
    async for block in blocks:
        yield await asyncio.to_thread(encoder.feed, block)
    yield encoder.finish()


async def _events(
    blocks: _Counted, fields: SpeechFields, cast: VoiceSelection
) -> AsyncIterator[dict[str, Any]]:
    async for data in _encoded(blocks, fields.response_format):
        for part in base64_parts(data):
            yield {"type": "speech.audio.delta", "audio": part}
    read, spoken = len(fields.input), round(blocks.seconds * _TOKENS_PER_SECOND)
    usage = {"input_tokens": read, "output_tokens": spoken, "total_tokens": read + spoken}
    yield {"type": "speech.audio.done", "usage": usage, **cast.warnings}


async def _whole(
    backend: Backend, blocks: _Counted, format: AudioFormat, resources: contextlib.AsyncExitStack
) -> Response:
    """Through a file, since a long text makes hundreds of megabytes."""
    file = resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    writer = FileEncoder(format, file)
    async for block in blocks:
        if file.tell() > _READ_BYTES:  # A short reply needs no room, as a small upload does not.
            await asyncio.to_thread(backend.volume.check_temporary_room, block.nbytes)
        await asyncio.to_thread(writer.write, block)
    writer.close()
    headers = {"content-length": str(file.seek(0, os.SEEK_END))}
    file.seek(0)
    parts = iter(lambda: file.read(_READ_BYTES), b"")
    return StreamingResponse(parts, headers=headers, media_type=format.media_type)
