"""Synthesises one text chunk: in one vocoder task, or as speech tokens vocoded in token chunks."""

import contextlib
from collections.abc import AsyncGenerator
from dataclasses import dataclass

from pydantic import TypeAdapter

from voxfleet_gateway.audio.encoding import OUTPUT_RATE
from voxfleet_gateway.audio.samples import resample
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.backend.embeddings import hash_audio
from voxfleet_gateway.backend.tensor_cache import TensorCache, TensorSpec
from voxfleet_gateway.tts.frontend.languages import main_script
from voxfleet_gateway.tts.voices.voice import ReferenceAudio, Voice
from voxfleet_shared.concurrency import ReadAhead
from voxfleet_shared.errors import StreamBrokenError
from voxfleet_shared.messages import SAMPLE_RATE, Priority, Role
from voxfleet_shared.speech import (
    AudioChunk,
    EnrolTask,
    Pronunciation,
    SpeechTokens,
    SpeechTokensTask,
    SynthesisTask,
    VocodeTask,
)
from voxfleet_shared.text import scripts_of

_AUDIO = TypeAdapter(AudioChunk)
_TOKENS = TypeAdapter(SpeechTokens)


@dataclass(frozen=True)
class ChunkRequest:
    text: str
    voice: Voice
    instructions: str
    seed: int
    is_first: bool
    eager: bool
    """A listener is waiting, so send the start of the audio before the rest is made."""
    priority: Priority
    or_default: bool = False
    """Fall back to the model's default voice if this one cannot be downloaded."""
    speed: float = 1
    """Within the model's `speed_range`."""
    pronunciations: tuple[Pronunciation, ...] = ()


def synthesise_chunk(backend: Backend, chunk: ChunkRequest) -> AsyncGenerator[AudioChunk]:
    reference = chunk.voice.reference
    return _cloned(backend, chunk, reference) if reference else _built_in(backend, chunk)


async def _built_in(backend: Backend, chunk: ChunkRequest) -> AsyncGenerator[AudioChunk]:
    model = chunk.voice.model
    eager = chunk.eager and model.card.streams_audio
    task = SynthesisTask(
        text=chunk.text,
        voice=chunk.voice.name,
        speed=chunk.speed,
        pronunciations=chunk.pronunciations,
        or_default=chunk.or_default,
        ahead=not chunk.is_first,
        eager=eager,
    )
    sent = 0
    if eager:
        parts = backend.dispatcher.stream(model.stage(Role.VOCODER), task, _AUDIO, chunk.priority)
        with contextlib.suppress(StreamBrokenError):
            async with contextlib.aclosing(parts):
                async for part in parts:
                    sent += len(part.pcm)
                    if part.pcm:
                        yield part
            return
    # After a broken stream, another worker makes the same audio, and the rest of it is sent.
    whole = task.model_copy(update={"eager": False})
    audio = await backend.dispatcher.run(model.stage(Role.VOCODER), whole, _AUDIO, chunk.priority)
    yield audio.model_copy(update={"pcm": audio.pcm[sent:], "words": ()}) if sent else audio


async def _cloned(
    backend: Backend, chunk: ChunkRequest, reference: ReferenceAudio
) -> AsyncGenerator[AudioChunk]:
    model = chunk.voice.model
    vocoder = model.stage(Role.VOCODER)
    name = await hash_audio(f"voice {backend.key} {model.card.weights}", reference.samples)
    enrolment = TensorSpec(
        name,
        0,  # Too small to wait for the cache budget.
        vocoder,
        inputs=lambda: {
            "samples_24k": reference.samples,
            "samples_16k": resample(reference.samples, OUTPUT_RATE, SAMPLE_RATE),
        },
        task=lambda audio: EnrolTask(audio=audio, voice=name),
    )
    cache = TensorCache(backend, [enrolment], chunk.priority)
    reference_script = main_script(scripts_of(reference.transcript))
    same_script = main_script(scripts_of(chunk.text)) in (None, reference_script)
    task = SpeechTokensTask(
        text=chunk.text,
        voice=name,
        transcript=reference.transcript if same_script else "",
        instructions=chunk.instructions,
        seed=chunk.seed,
        eager=chunk.eager,
    )
    tokens: list[int] = []

    async def vocode(state: bytes, count: int, is_last: bool = False) -> AudioChunk:
        task = VocodeTask(
            voice=name, tokens=tuple(tokens[:count]), state=state, is_last=is_last, seed=chunk.seed
        )
        return await cache.run(vocoder, task, _AUDIO)

    token_stream = cache.generate(model.stage(Role.SPEECH_TOKENS), task, _TOKENS)
    async with (
        backend.tensor_budget.pin([name], 0),
        contextlib.aclosing(ReadAhead(token_stream)) as deltas,
    ):
        # Token chunks depend on the tokens alone, never on timing, so a seed repeats the audio.
        last = await vocode(b"", 0) if chunk.eager else None
        async for delta in deltas:
            tokens += (token.id for token in delta.tokens)
            while last and len(tokens) >= last.tokens_needed:
                yield (last := await vocode(last.state, last.tokens_needed))
        yield await vocode(last.state if last else b"", len(tokens), is_last=True)
