"""Turns one line into sound: in one step, or through speech tokens and the vocoder's hops."""

import contextlib
from collections.abc import AsyncGenerator
from dataclasses import dataclass

from pydantic import TypeAdapter

from voxfleet_gateway.audio.encoding import OUTPUT_RATE, resample
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.backend.embeddings import digest_of
from voxfleet_gateway.backend.tensor_cache import TensorCache, TensorSpec
from voxfleet_gateway.tts.frontend.languages import main_script
from voxfleet_gateway.tts.voices.voice import Sample, Voice
from voxfleet_shared.concurrency import ReadAhead
from voxfleet_shared.messages import SAMPLE_RATE, Priority, Role
from voxfleet_shared.scripts import scripts_of
from voxfleet_shared.speech import (
    AudioChunk,
    EnrolTask,
    SpeechTokens,
    SpeechTokensTask,
    SynthesisTask,
    VocodeTask,
)

_SOUND = TypeAdapter(AudioChunk)
_TOKENS = TypeAdapter(SpeechTokens)


@dataclass(frozen=True)
class ChunkRequest:
    text: str
    voice: Voice
    instructions: str
    seed: int
    is_first: bool
    eager: bool
    """Sound is wanted before the line's tokens are all made."""
    priority: Priority
    or_default: bool = False
    """The model's default may speak if the voice cannot be had."""


async def synthesise_chunk(backend: Backend, line: ChunkRequest) -> AsyncGenerator[AudioChunk]:
    voice = line.voice
    if not voice.sample:
        task = SynthesisTask(
            text=line.text, voice=voice.name, or_default=line.or_default, ahead=not line.is_first
        )
        vocoder = voice.model.stage(Role.VOCODER)
        yield await backend.dispatcher.run(vocoder, task, _SOUND, line.priority)
        return
    async with contextlib.aclosing(_through_tokens(backend, line, voice.sample)) as sounds:
        async for sound in sounds:
            yield sound


async def _through_tokens(
    backend: Backend, line: ChunkRequest, sample: Sample
) -> AsyncGenerator[AudioChunk]:
    model = line.voice.model
    recipe = await _enrolment(backend.key, line.voice, sample)
    supply = TensorCache(backend, [recipe], line.priority)
    alike = main_script(scripts_of(line.text)) in (None, main_script(scripts_of(sample.transcript)))
    task = SpeechTokensTask(
        text=line.text,
        voice=recipe.name,
        transcript=sample.transcript if alike else "",
        instructions=line.instructions,
        seed=line.seed,
        eager=line.eager,
    )
    tokens: list[int] = []

    async def hop(state: bytes, count: int, is_last: bool = False) -> AudioChunk:
        task = VocodeTask(
            voice=recipe.name,
            tokens=tuple(tokens[:count]),
            state=state,
            is_last=is_last,
            seed=line.seed,
        )
        return await supply.run(model.stage(Role.VOCODER), task, _SOUND)

    making = supply.generate(model.stage(Role.SPEECH_TOKENS), task, _TOKENS)
    async with (
        backend.budget.pin([recipe.name], 0),
        contextlib.aclosing(ReadAhead(making)) as pieces,
    ):
        # Where hops fall depends on the tokens alone, never on timing, so a seed repeats a line.
        last = await hop(b"", 0) if line.eager else None
        async for piece in pieces:
            tokens += (token.id for token in piece.tokens)
            while last and len(tokens) >= last.tokens_needed:
                yield (last := await hop(last.state, last.tokens_needed))
        yield await hop(last.state if last else b"", len(tokens), is_last=True)


async def _enrolment(key: str, voice: Voice, sample: Sample) -> TensorSpec:
    name = await digest_of(f"voice {key} {voice.model.card.weights}", sample.samples)
    return TensorSpec(
        name,
        0,  # Too small to wait for room.
        voice.model.stage(Role.VOCODER),
        inputs=lambda: {
            "samples_24k": sample.samples,
            "samples_16k": resample(sample.samples, OUTPUT_RATE, SAMPLE_RATE),
        },
        task=lambda audio: EnrolTask(audio=audio, voice=name),
    )
