"""The TTS pipeline: streaming text in, audio out, in order."""

import asyncio
import contextlib
import itertools
import re
import secrets
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from voxfleet_gateway.audio.encoding import OUTPUT_RATE
from voxfleet_gateway.audio.samples import Samples, resample
from voxfleet_gateway.audio.tempo import TimeStretcher
from voxfleet_gateway.backend import TIME_TO_FIRST_AUDIO, Backend, FirstOutputTimer
from voxfleet_gateway.catalog import ServedModel
from voxfleet_gateway.limits import offload
from voxfleet_gateway.schemas.notices import Notice
from voxfleet_gateway.schemas.speech import SpeechFields
from voxfleet_gateway.tts.frontend.chunker import Pacer, TextChunk, TextChunker
from voxfleet_gateway.tts.frontend.pauses import Pause, PauseParser
from voxfleet_gateway.tts.synthesis import ChunkRequest, synthesise_chunk
from voxfleet_gateway.tts.voices.directory import VoiceDirectory
from voxfleet_gateway.tts.voices.selection import VoiceSelection
from voxfleet_gateway.tts.words import ChunkWords
from voxfleet_shared.chat import ChatDelta
from voxfleet_shared.concurrency import chain_prefetched
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.messages import Priority, Role
from voxfleet_shared.speech import AudioChunk

_STEP_CHARACTERS = 256
"""How much text the frontend takes in one turn of the event loop."""
_PACED_STEP_CHARACTERS = 24
_EAGER_CHUNKS = 2
"""Later chunks are made ahead of playback, so they can wait until their tokens are known good."""
_MAX_IGNORED_FIELDS = 16
_MAX_SILENCE_S = 3600


@dataclass(frozen=True)
class SpeechRequest:
    selection: VoiceSelection
    speed: float = 1
    instructions: str = ""
    seed: int | None = None
    normalize: bool = True
    lexicon: Mapping[str, str] = field(default_factory=dict)
    live: bool = True
    """The audio is streamed, so time to first audio matters more than total time."""
    paced: bool = False
    """Also split chunks by the clock, to keep playback fed. A seed then cannot repeat them."""
    priority: Priority = Priority.REQUEST
    synthesiser: Callable[[Backend, ChunkRequest], AsyncGenerator[AudioChunk]] = synthesise_chunk
    """A job supplies one that replays finished chunks from its journal."""
    is_reply: bool = False
    """The text is an LLM's, so nothing in it switches voice."""

    @property
    def notices(self) -> list[Notice]:
        """Every warning so far."""
        return self.selection.notices

    @property
    def models(self) -> list[ServedModel]:
        return list({voice.model.name: voice.model for voice in self.selection.voices}.values())

    @property
    def times_words(self) -> bool:
        """Otherwise some words' times are estimated, and come after their chunk's audio."""
        return not any(voice.reference for voice in self.selection.voices)


def parse_speech(given: dict[str, Any]) -> SpeechFields:
    """Check the whole text now, because an error cannot be returned once audio is streaming."""
    fields = SpeechFields.parse(given)
    pieces = list(PauseParser(strict=True).feed(fields.input, closing=True))
    if not any(any(map(str.isalnum, piece)) for piece in pieces if isinstance(piece, str)):
        raise empty_input_error()
    if sum(piece.seconds for piece in pieces if isinstance(piece, Pause)) > _MAX_SILENCE_S:
        raise InvalidRequestError(f"The pauses may add up to {_MAX_SILENCE_S} s.", param="input")
    return fields


def empty_input_error() -> InvalidRequestError:
    message = "The input is empty or has nothing that can be spoken: it needs letters or digits."
    return InvalidRequestError(message, param="input")


def speech_request(
    fields: SpeechFields, selection: VoiceSelection, lexicon: Mapping[str, str]
) -> SpeechRequest:
    lexicon = {**lexicon, **fields.lexicon}
    selection.validate(fields.input, exempt=lexicon)
    instructions = fields.instructions.strip()
    return SpeechRequest(
        selection, fields.speed, instructions, fields.seed, fields.normalize, lexicon, fields.stream
    )


async def prepare_speech(backend: Backend, fields: SpeechFields) -> SpeechRequest:
    """Select the voices and check the text against them, before any audio."""
    selection = await VoiceDirectory(backend).select(fields.model, fields.voice, fields.language)
    # Validation searches the whole text for each entry of the lexicon.
    size, lexicon = len(fields.input) * (1 + len(fields.lexicon) // 100), backend.settings.lexicon
    return await offload(size, lambda: speech_request(fields, selection, lexicon))


async def spoken_text(request: SpeechRequest, text: str) -> str:
    """The text as it would be spoken."""

    async def whole() -> AsyncIterator[str]:
        yield text

    items = _run_frontend(request, whole())
    return " ".join([item.text async for item in items if isinstance(item, TextChunk)])


def ignored_fields(fields: SpeechFields, request: SpeechRequest | VoiceSelection) -> list[str]:
    """The fields that are unknown, or that a voice cannot honour."""
    selection = request.selection if isinstance(request, SpeechRequest) else request
    names = [re.sub(r"[^\w-]", "_", name[:40], flags=re.ASCII) for name in fields.model_extra or ()]
    if not all(voice.reference for voice in selection.voices):
        given = {"instructions": fields.instructions.strip(), "seed": fields.seed is not None}
        names[:0] = filter(given.get, given)
    return names[:_MAX_IGNORED_FIELDS]


async def speak(
    backend: Backend, request: SpeechRequest, texts: AsyncIterator[str]
) -> AsyncGenerator[Samples]:
    """Yield non-empty blocks of audio at `OUTPUT_RATE`."""
    async with contextlib.aclosing(speak_with_chunks(backend, request, texts)) as steps:
        async for step in steps:
            if not isinstance(step, TextChunk | ChunkWords):
                yield step


async def speak_with_chunks(
    backend: Backend, request: SpeechRequest, texts: AsyncIterator[str]
) -> AsyncGenerator[TextChunk | ChunkWords | Samples]:
    """As `speak`, but also yield each text chunk just before its first block, and its words."""
    seed = secrets.randbits(63) if request.seed is None else request.seed
    numbers = itertools.count()
    has_audio = False

    async def synthesise(item: TextChunk | Pause) -> AsyncIterator[TextChunk | Samples]:
        nonlocal has_audio
        if isinstance(item, Pause):
            yield np.zeros(round(item.seconds * OUTPUT_RATE), np.float32)
            return
        number, voice = next(numbers), request.selection.voice_for(item.text)
        chunk = ChunkRequest(
            item.text,
            voice,
            request.instructions,
            seed + number,
            is_first=not number,
            eager=request.live and number < _EAGER_CHUNKS,
            priority=request.priority,
            # Once a stream's headers have gone, a substitution could not be reported.
            or_default=voice.is_stock and not (request.live and has_audio),
        )
        stretcher, unannounced = TimeStretcher(request.speed), [item]
        first_audio = FirstOutputTimer(TIME_TO_FIRST_AUDIO, voice.model.name)
        async with contextlib.aclosing(request.synthesiser(backend, chunk)) as audio_chunks:
            async for audio in audio_chunks:
                has_audio = True
                request.selection.record_substitute(voice, audio.substitute)
                if chunk.is_first:
                    first_audio.end()
                block = await asyncio.to_thread(_postprocess, audio, stretcher)
                if unannounced:
                    yield unannounced.pop()
                yield block
        yield stretcher.finish()

    def concurrency() -> int:
        if request.live and not has_audio:  # The first chunk has the workers to itself.
            return 1
        vocoders = {voice.model.stage(Role.VOCODER) for voice in request.selection.voices}
        return 1 + max(1, sum(map(backend.registry.capacity, vocoders)))

    items = _run_frontend(request, texts)
    blocks = chain_prefetched((synthesise(item) async for item in items), concurrency)
    pending: list[TextChunk | Samples] = []
    async with contextlib.aclosing(blocks):
        async for block in blocks:
            pending += [block] if isinstance(block, TextChunk) or len(block) else []
            # A leading pause is held too, so that a voice that fails does so before any audio.
            while pending and has_audio:
                yield pending.pop(0)


async def speak_reply(
    backend: Backend, request: SpeechRequest, pieces: AsyncIterator[ChatDelta]
) -> AsyncGenerator[ChatDelta | Samples]:
    """Speak a chat reply while it is generated, and yield each delta before its audio."""
    deltas: list[ChatDelta] = []

    async def contents() -> AsyncIterator[str]:
        async for piece in pieces:
            deltas.append(piece)
            yield piece.content

    async with contextlib.aclosing(speak(backend, request, contents())) as blocks:
        async for block in blocks:
            while deltas:
                yield deltas.pop(0)
            yield block
    for piece in deltas:
        yield piece


async def _run_frontend(
    request: SpeechRequest, texts: AsyncIterator[str]
) -> AsyncIterator[TextChunk | Pause]:
    """Chunk the text lazily, so that a long text starts as soon as a short one."""
    selection, pacer = request.selection, Pacer(request.speed)
    chunker = TextChunker(
        lambda start, _: selection.language_of(start), request.normalize, request.lexicon
    )
    step = _PACED_STEP_CHARACTERS if request.paced else _STEP_CHARACTERS

    async def items() -> AsyncIterator[Sequence[TextChunk | Pause]]:
        async for text in texts:
            for at in range(0, len(text), step):
                yield chunker.feed(text[at : at + step])
                if request.paced:
                    yield pacer.flush_due(chunker)
                await asyncio.sleep(0)  # Other requests get a turn, even if this made no chunk.
        yield chunker.finish()

    is_first = True
    async for batch in items():
        for item in batch:
            if is_first and isinstance(item, TextChunk):
                is_first = False
                selection.validate(item.text)  # The rest of a streamed reply is not known yet.
            yield item
            pacer.record(item)


def _postprocess(audio: AudioChunk, stretcher: TimeStretcher) -> Samples:
    return stretcher.feed(resample(audio.samples, audio.rate, OUTPUT_RATE))
