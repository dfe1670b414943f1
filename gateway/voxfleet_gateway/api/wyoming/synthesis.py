"""`synthesize`, or a stream of text, in; audio out."""

import contextlib
from collections.abc import AsyncIterator

from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.event import Event
from wyoming.tts import Synthesize, SynthesizeChunk, SynthesizeStop, SynthesizeStopped

from voxfleet_gateway.api.wyoming.connection import Connection, out_of_order
from voxfleet_gateway.api.wyoming.info import DEFAULT_VOICE
from voxfleet_gateway.audio.encoding import OUTPUT_RATE
from voxfleet_gateway.audio.samples import quantise
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.schemas.fields import MAX_SPEECH_CHARS, check_text_size
from voxfleet_gateway.schemas.wyoming import SynthesisOptions, TextData, VoiceData
from voxfleet_gateway.tts import pipeline
from voxfleet_gateway.tts.voices.directory import DEFAULT_TTS_MODEL, VoiceDirectory
from voxfleet_shared.concurrency import ReadAhead

_FORMAT = (OUTPUT_RATE, 2, 1)
_CHUNK_SAMPLES = OUTPUT_RATE // 10


async def synthesize(backend: Backend, connection: Connection, event: Event) -> list[Event]:
    text, voice = TextData.parse(event.data).text, SynthesisOptions.parse(event.data).voice
    name, language = _name_and_language(voice)
    check_text_size(len(text), MAX_SPEECH_CHARS, "text")
    fields = {"model": DEFAULT_TTS_MODEL, "input": text, "voice": name, "language": language}
    request = await pipeline.prepare_speech(backend, pipeline.parse_speech(fields))

    async def whole() -> AsyncIterator[str]:
        yield text

    await _send_speech(backend, connection, request, whole())
    return [AudioStop().event()]


async def synthesize_stream(backend: Backend, connection: Connection, start: Event) -> list[Event]:
    options = SynthesisOptions.parse(start.data)
    # A client may write all of its text before it reads any audio.
    async with contextlib.aclosing(ReadAhead(_receive_text(connection))) as texts:
        name, language = _name_and_language(options.voice)
        request = pipeline.SpeechRequest(
            await VoiceDirectory(backend).select(DEFAULT_TTS_MODEL, name, language),
            lexicon=backend.settings.lexicon,
            is_reply=True,  # Text that comes in pieces is usually an LLM's.
        )
        # The model loads while the first sentence is being written.
        with backend.registry.demand.using(request.selection.default.model.name):
            await _send_speech(backend, connection, request, aiter(texts))
    return [AudioStop().event(), SynthesizeStopped().event()]


def _name_and_language(voice: VoiceData | None) -> tuple[str, str]:
    """As the protocol has it, the language only chooses a voice if none is named."""
    if voice and voice.name:
        return voice.name, ""
    return DEFAULT_VOICE, (voice and voice.language) or ""


async def _receive_text(connection: Connection) -> AsyncIterator[str]:
    length = 0
    while not SynthesizeStop.is_type((event := await connection.receive()).type):
        # `synthesize` repeats the whole text, for servers that cannot stream.
        if SynthesizeChunk.is_type(event.type) or (Synthesize.is_type(event.type) and not length):
            if text := TextData.parse(event.data).text:
                check_text_size(length := length + len(text), MAX_SPEECH_CHARS, "text")
                yield text
        elif event.type in ("transcribe", "audio-start", "synthesize-start"):
            raise out_of_order(event, "synthesize-stop")


async def _send_speech(
    backend: Backend,
    connection: Connection,
    request: pipeline.SpeechRequest,
    texts: AsyncIterator[str],
) -> None:
    async with contextlib.aclosing(pipeline.speak(backend, request, texts)) as blocks:
        block = await anext(blocks, None)  # So that a voice that fails does so before any audio.
        await connection.send(AudioStart(*_FORMAT).event())
        while block is not None:
            for at in range(0, len(block), _CHUNK_SAMPLES):
                pcm = quantise(block[at : at + _CHUNK_SAMPLES]).tobytes()
                await connection.send(AudioChunk(*_FORMAT, pcm).event())
            block = await anext(blocks, None)
