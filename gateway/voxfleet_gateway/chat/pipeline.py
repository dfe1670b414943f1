"""The chat pipeline: turns of text and audio in, a stream of deltas out."""

import asyncio
import contextlib
import hashlib
from collections.abc import AsyncGenerator, Iterator, Sequence
from dataclasses import dataclass

from pydantic import TypeAdapter

from voxfleet_gateway.asr.pipeline import transcribe_to_text
from voxfleet_gateway.asr.request import TranscriptionRequest
from voxfleet_gateway.audio.decoding import Clip, ClipFile, clip_errors, seconds_of
from voxfleet_gateway.audio.embeddings import Embeddings
from voxfleet_gateway.audio.samples import Samples
from voxfleet_gateway.backend import TIME_TO_FIRST_TOKEN, Backend, FirstOutputTimer
from voxfleet_gateway.backend.embeddings import embedding_spec, hash_audio
from voxfleet_gateway.backend.tensor_cache import TensorCache
from voxfleet_gateway.catalog import ServedModel
from voxfleet_gateway.storage.usage import Usage
from voxfleet_shared.chat import AudioPlaceholder, ChatDelta, ChatTask, Turn, merge_text_parts
from voxfleet_shared.concurrency import ReadAhead, gather_or_cancel
from voxfleet_shared.errors import InvalidRequestError, TooLongError
from voxfleet_shared.messages import Capability, Priority, Role

_DELTA = TypeAdapter(ChatDelta)
NO_SPEECH = "(The recording has no speech.)"
_MAX_CHARS_PER_TOKEN = 32
_CLIP_CONCURRENCY = 4


@dataclass(frozen=True)
class ChatRequest:
    model: ServedModel
    task: ChatTask
    clips: Sequence[Clip] = ()
    """One for each `AudioPlaceholder`. A model with an encoder needs samples or embeddings."""
    priority: Priority = Priority.REQUEST


async def generate_reply(backend: Backend, request: ChatRequest) -> AsyncGenerator[ChatDelta]:
    """The last delta has the ending. A text-only model gets transcripts in place of clips."""
    task, clips = request.task, request.clips
    first_token = FirstOutputTimer(TIME_TO_FIRST_TOKEN, request.model.name)
    check_context(request.model, task.turns, sum(map(seconds_of, clips)))
    if clips and Role.ENCODER not in request.model.card.roles:
        texts = iter(await _transcribe_clips(backend, request))
        turns = tuple(_with_transcripts(turn, texts) for turn in task.turns)
        task, clips = task.model_copy(update={"turns": turns}), ()
        check_context(request.model, turns, seconds=0)
    encodable = [clip for clip in clips if not isinstance(clip, ClipFile)]
    specs = [await embedding_spec(backend, request.model, clip) for clip in encodable]
    task = task.model_copy(update={"embeddings": tuple(spec.name for spec in specs)})
    decoder = request.model.stage(Role.DECODER)
    deltas = TensorCache(backend, specs, request.priority).generate(decoder, task, _DELTA)
    usage = Usage(requests=1, audio_seconds=sum(map(seconds_of, clips)))
    counted = _count_usage(backend, request.model.name, usage, deltas)
    # Read ahead, so that a client that stops reading keeps nothing pinned.
    async with contextlib.aclosing(ReadAhead(counted)) as reply:
        async for delta in reply:
            first_token.end()
            yield delta


async def _count_usage(
    backend: Backend, model: str, usage: Usage, deltas: AsyncGenerator[ChatDelta]
) -> AsyncGenerator[ChatDelta]:
    """A reply that is cut short counts its tokens so far. Only the last delta has the prompt's."""
    tokens, is_due = 0, False
    try:
        async with contextlib.aclosing(deltas):
            async for delta in deltas:
                tokens, is_due = tokens + len(delta.tokens), not delta.ending
                if end := delta.ending:
                    total = Usage(input_tokens=end.prompt_tokens, output_tokens=end.output_tokens)
                    await backend.usage.record(model, usage + total)
                yield delta
    finally:
        if is_due:
            backend.usage.add(model, usage + Usage(output_tokens=tokens))


def check_context(model: ServedModel, turns: Sequence[Turn], seconds: float) -> None:
    """Refuse what cannot possibly fit, before any work. The decoder makes the exact count."""
    if model.card.remote:  # Its card's context is only the budget for a call's history.
        return
    characters = sum(len(part) for turn in turns for part in turn.parts if isinstance(part, str))
    characters += sum(len(call.arguments) for turn in turns for call in turn.tool_calls)
    tokens = int(characters / _MAX_CHARS_PER_TOKEN + seconds * model.card.tokens_per_second)
    if tokens > model.card.context:
        raise TooLongError(
            f"The prompt takes at least {tokens} tokens, and the model's context holds "
            f"{model.card.context}, the reply included.",
            param="messages",
        )


async def _transcribe_clips(backend: Backend, request: ChatRequest) -> list[str]:
    if not (name := backend.catalog.default(Capability.TRANSCRIPTION)):
        raise InvalidRequestError(
            f"The model '{request.model.name}' takes no audio, and no model here can do "
            "transcription for it.",
            param="messages",
            code="unsupported_model",
        )
    model = await backend.catalog.resolve(name, Capability.TRANSCRIPTION)
    transcription = TranscriptionRequest(model, priority=request.priority)
    owner, slots = f"{backend.key} {model.card.weights}", asyncio.Semaphore(_CLIP_CONCURRENCY)

    async def transcribe(clip: Samples | ClipFile) -> str:
        if not isinstance(clip, ClipFile):
            return await transcribe_to_text(backend, transcription, clip)
        with clip_errors(clip.param, clip.limit_s):
            return await transcribe_to_text(backend, transcription, await clip.open())

    async def transcribe_cached(clip: Clip) -> str:
        assert not isinstance(clip, Embeddings)  # Only a model with an encoder has those.
        # Clients send every earlier turn again with each new one.
        async with slots:
            key = await _digest(owner, clip)
            if (text := backend.transcripts.get(key)) is None:
                text = backend.transcripts[key] = await transcribe(clip)
        return text

    return await gather_or_cancel(map(transcribe_cached, request.clips))


async def _digest(owner: str, clip: Samples | ClipFile) -> str:
    if not isinstance(clip, ClipFile):
        return await hash_audio(owner, clip)
    digest = await asyncio.to_thread(hashlib.sha256, clip.content)
    return f"{owner} {clip.filename} {digest.hexdigest()}"


def _with_transcripts(turn: Turn, texts: Iterator[str]) -> Turn:
    parts = (
        next(texts) or NO_SPEECH if isinstance(part, AudioPlaceholder) else part
        for part in turn.parts
    )
    return turn.model_copy(update={"parts": merge_text_parts(list(parts))})
