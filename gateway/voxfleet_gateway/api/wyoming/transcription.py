"""`transcribe` and audio in, transcripts out, while the audio is still arriving."""

import contextlib
from dataclasses import replace

from wyoming.asr import Transcribe, TranscriptChunk, TranscriptStart, TranscriptStop
from wyoming.asr import Transcript as TranscriptEvent
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.event import Event

from voxfleet_gateway.api.bodies import too_large
from voxfleet_gateway.api.wyoming.connection import Connection, out_of_order
from voxfleet_gateway.api.wyoming.info import asr_model_for
from voxfleet_gateway.asr import pipeline
from voxfleet_gateway.asr.request import TranscriptionRequest
from voxfleet_gateway.audio.incoming import IncomingAudio
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.schemas.transcription import TranscriptionForm
from voxfleet_gateway.schemas.wyoming import PcmFormat, TranscribeData
from voxfleet_shared.concurrency import gather_or_cancel
from voxfleet_shared.config import MB
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.messages import SAMPLE_RATE


async def transcribe(backend: Backend, connection: Connection, first: Event) -> list[Event]:
    """`first` is `transcribe`, or else the start of the audio."""
    options = TranscribeData.parse(first.data if Transcribe.is_type(first.type) else {})
    form = TranscriptionForm.parse(
        {
            "model": options.name or asr_model_for(backend.catalog, options.language),
            "language": options.language or None,
            "stream": True,
            "keywords": options.keywords,
        }
    )
    request = await TranscriptionRequest.resolve(backend.catalog, form)
    # The protocol ranks its names and terms, so a model takes those that fit.
    decoding = request.decoding.model_copy(update={"may_drop_keywords": True})
    request = replace(request, decoding=decoding)
    event = await _next_audio(connection) if Transcribe.is_type(first.type) else first
    silent = PcmFormat(rate=SAMPLE_RATE, width=2, channels=1)
    pcm = silent if AudioStop.is_type(event.type) else PcmFormat.parse(event.data)
    audio = IncomingAudio(pcm.rate, pcm.width, pcm.channels, backend.settings.max_audio_s)

    async def receive(event: Event) -> None:
        size, max_mb = 0, backend.settings.max_upload_mb
        while not AudioStop.is_type(event.type):
            if PcmFormat.parse(event.data) != pcm:
                raise InvalidRequestError("The audio's rate, width or channels changed part-way.")
            async for piece in connection.payload():
                if (size := size + len(piece)) > max_mb * MB:
                    raise too_large("max_upload_mb", max_mb)
                await audio.write(piece)
            event = await _next_audio(connection)
        await audio.end()

    last: list[Event] = []

    async def reply() -> None:
        await connection.send(TranscriptStart(options.context, options.language).event())
        text = ""
        async with contextlib.aclosing(pipeline.transcribe(backend, request, audio)) as results:
            async for result in results:
                if isinstance(result, pipeline.PassageReady):
                    text += result.passage.text
                    # A client may read only once it has sent everything. It can do without
                    # some chunks, because each replaces the last.
                    connection.offer(TranscriptChunk(text).event())
                else:
                    final = TranscriptEvent(result.text, options.context, result.written_language)
                    last.append(final.event())

    with backend.registry.demand.using(request.model.name):  # It loads while the user speaks.
        await gather_or_cancel([receive(event), reply()])
    return [*last, TranscriptStop().event()]


async def _next_audio(connection: Connection) -> Event:
    while True:
        event = await connection.receive()
        if any(kind.is_type(event.type) for kind in (AudioChunk, AudioStart, AudioStop)):
            return event
        if event.type in ("transcribe", "synthesize", "synthesize-start"):
            raise out_of_order(event, "audio-stop")
