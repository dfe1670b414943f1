"""The speech pipeline: text in, as it is written, and sound out, in order."""

import asyncio
import contextlib
import itertools
import secrets
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from voxfleet_gateway.audio.encoding import OUTPUT_RATE, resample
from voxfleet_gateway.audio.levels import Samples
from voxfleet_gateway.audio.tempo import Tempo
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.backend.metrics import AUDIO, FirstOutput
from voxfleet_gateway.tts.frontend.chunker import Pause, TextChunk, TextChunker
from voxfleet_gateway.tts.frontend.pacing import Pacer
from voxfleet_gateway.tts.synthesis import ChunkRequest, synthesise_chunk
from voxfleet_gateway.tts.voices.selection import VoiceSelection
from voxfleet_shared.chat import ChatDelta
from voxfleet_shared.concurrency import in_order
from voxfleet_shared.messages import Priority, Role
from voxfleet_shared.speech import AudioChunk

_TURN_CHARACTERS = 256
"""So much text is read in one turn of the event loop."""
_PACED_CHARACTERS = 24
_EAGER_LINES = 2
"""Later ones are made ahead of the listener, so they can wait to be sure of ending well."""


@dataclass(frozen=True)
class SpeechRequest:
    """What is asked for."""

    cast: VoiceSelection
    speed: float = 1
    instructions: str = ""
    seed: int | None = None
    normalize: bool = True
    lexicon: Mapping[str, str] = field(default_factory=dict)
    live: bool = True
    """Someone is listening, so the first sound matters more than the last."""
    paced: bool = False
    """Lines are cut by the clock, to keep playback fed. So a seed does not repeat them."""
    priority: Priority = Priority.REQUEST
    synthesiser: Callable[[Backend, ChunkRequest], AsyncGenerator[AudioChunk]] = synthesise_chunk
    """A job's recalls the lines that it has finished."""


async def speak(
    backend: Backend, request: SpeechRequest, texts: AsyncIterator[str]
) -> AsyncGenerator[Samples]:
    """Blocks at `OUTPUT_RATE`, none of them empty."""
    async with contextlib.aclosing(perform(backend, request, texts)) as steps:
        async for step in steps:
            if not isinstance(step, TextChunk):
                yield step


async def perform(
    backend: Backend, request: SpeechRequest, texts: AsyncIterator[str]
) -> AsyncGenerator[TextChunk | Samples]:
    """As `speak`, with each line just ahead of its first block."""
    seed = secrets.randbits(63) if request.seed is None else request.seed
    numbers = itertools.count()
    has_begun = False

    async def sound_of(item: TextChunk | Pause) -> AsyncIterator[TextChunk | Samples]:
        nonlocal has_begun
        if isinstance(item, Pause):
            yield np.zeros(round(item.seconds * OUTPUT_RATE), np.float32)
            return
        number, voice = next(numbers), request.cast.voice_for(item.text)
        line = ChunkRequest(
            item.text,
            voice,
            request.instructions,
            seed + number,
            is_first=not number,
            eager=request.live and number < _EAGER_LINES,
            priority=request.priority,
            # Once a stream's headers have gone, the caller could not be told.
            or_default=voice.is_stock and not (request.live and has_begun),
        )
        tempo, cue, wait = Tempo(request.speed), [item], FirstOutput(AUDIO, voice.model.name)
        async with contextlib.aclosing(request.synthesiser(backend, line)) as sounds:
            async for sound in sounds:
                has_begun = True
                request.cast.note_substitute(voice, sound.substitute)
                if line.is_first:
                    wait.end()
                block = await asyncio.to_thread(_adjusted, sound, tempo)
                if cue:
                    yield cue.pop()
                yield block
        yield tempo.finish()

    def at_once() -> int:
        if request.live and not has_begun:  # The first line has the workers to itself.
            return 1
        vocoders = {voice.model.stage(Role.VOCODER) for voice in request.cast.voices}
        return 1 + max(1, sum(map(backend.registry.capacity, vocoders)))

    blocks = in_order((sound_of(item) async for item in _script(request, texts)), at_once)
    held: list[TextChunk | Samples] = []
    async with contextlib.aclosing(blocks):
        async for block in blocks:
            held += [block] if isinstance(block, TextChunk) or len(block) else []
            # An opening pause waits too, so that a voice that fails does so before any sound.
            while held and has_begun:
                yield held.pop(0)


async def speak_reply(
    backend: Backend, request: SpeechRequest, pieces: AsyncIterator[ChatDelta]
) -> AsyncGenerator[ChatDelta | Samples]:
    """Every piece, each ahead of its sound. Speech begins while the rest is being written."""
    written: list[ChatDelta] = []

    async def contents() -> AsyncIterator[str]:
        async for piece in pieces:
            written.append(piece)
            yield piece.content

    async with contextlib.aclosing(speak(backend, request, contents())) as blocks:
        async for block in blocks:
            while written:
                yield written.pop(0)
            yield block
    for piece in written:
        yield piece


async def _script(
    request: SpeechRequest, texts: AsyncIterator[str]
) -> AsyncIterator[TextChunk | Pause]:
    """Only as much is read as is asked for, so a long text starts as soon as a short one."""
    cast, pacer = request.cast, Pacer(request.speed)
    script = TextChunker(cast.language_of, request.normalize, request.lexicon)
    step = _PACED_CHARACTERS if request.paced else _TURN_CHARACTERS

    async def items() -> AsyncIterator[Sequence[TextChunk | Pause]]:
        async for text in texts:
            for at in range(0, len(text), step):
                yield script.feed(text[at : at + step])
                if request.paced:
                    yield pacer.due(script)
                await asyncio.sleep(0)  # Other requests get a turn, even if no line has come of it.
        yield script.finish()

    is_first = True
    async for batch in items():
        for item in batch:
            if is_first and isinstance(item, TextChunk):
                is_first = False
                cast.validate(item.text)  # All that is known of a reply that is being written.
            yield item
            pacer.count(item)


def _adjusted(sound: AudioChunk, tempo: Tempo) -> Samples:
    return tempo.feed(resample(sound.samples, sound.rate, OUTPUT_RATE))
