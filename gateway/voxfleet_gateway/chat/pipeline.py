"""The conversation pipeline: turns of text and audio in, a reply out in pieces."""

import asyncio
import contextlib
import hashlib
from collections.abc import AsyncGenerator, Iterator, Sequence
from dataclasses import dataclass

from pydantic import TypeAdapter

from voxfleet_gateway.asr.pipeline import text_of
from voxfleet_gateway.asr.request import TranscriptionRequest
from voxfleet_gateway.audio.clips import Clip, ClipFile, blaming, seconds_of
from voxfleet_gateway.audio.embeddings import Embeddings
from voxfleet_gateway.audio.levels import Samples
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.backend.embeddings import digest_of, embedding_of
from voxfleet_gateway.backend.metrics import TOKEN, FirstOutput
from voxfleet_gateway.backend.tensor_cache import TensorCache
from voxfleet_gateway.catalog import ServedModel
from voxfleet_shared.chat import Audio, ChatDelta, ChatTask, Turn, joined
from voxfleet_shared.concurrency import ReadAhead, all_of
from voxfleet_shared.errors import InvalidRequestError, TooLongError
from voxfleet_shared.messages import Capability, Priority, Role

_PIECE = TypeAdapter(ChatDelta)
NO_SPEECH = "(The recording has no speech.)"
_MOST_CHARACTERS_PER_TOKEN = 32
_CLIPS_AT_ONCE = 4


@dataclass(frozen=True)
class ChatRequest:
    """What is asked for."""

    model: ServedModel
    task: ChatTask
    clips: Sequence[Clip] = ()
    """One for each `Audio` in the turns. A model that hears needs samples or embeddings."""
    priority: Priority = Priority.REQUEST


async def generate_reply(backend: Backend, request: ChatRequest) -> AsyncGenerator[ChatDelta]:
    """The last piece has the ending."""
    task, clips, wait = request.task, request.clips, FirstOutput(TOKEN, request.model.name)
    check_context(request.model, task.turns, sum(map(seconds_of, clips)))
    if clips and Role.ENCODER not in request.model.card.roles:
        texts = iter(await _transcripts(backend, request))
        turns = tuple(_with_transcripts(turn, texts) for turn in task.turns)
        task, clips = task.model_copy(update={"turns": turns}), ()
        check_context(request.model, turns, seconds=0)
    heard = [clip for clip in clips if not isinstance(clip, ClipFile)]
    recipes = [await embedding_of(backend, request.model, clip) for clip in heard]
    task = task.model_copy(update={"embeddings": tuple(recipe.name for recipe in recipes)})
    decoder = request.model.stage(Role.DECODER)
    pieces = TensorCache(backend, recipes, request.priority).generate(decoder, task, _PIECE)
    # Read ahead, so that a client that stops reading keeps nothing pinned.
    async with contextlib.aclosing(ReadAhead(pieces)) as reply:
        async for piece in reply:
            wait.end()
            yield piece


def check_context(model: ServedModel, turns: Sequence[Turn], seconds: float) -> None:
    """Refuse what cannot possibly fit, before any work. The decoder makes the exact count."""
    characters = sum(len(part) for turn in turns for part in turn.parts if isinstance(part, str))
    characters += sum(len(call.arguments) for turn in turns for call in turn.tool_calls)
    tokens = int(characters / _MOST_CHARACTERS_PER_TOKEN + seconds * model.card.tokens_per_second)
    if tokens > model.card.context:
        raise TooLongError(
            f"The prompt takes at least {tokens} tokens, and the model's context holds "
            f"{model.card.context}, the reply included.",
            param="messages",
        )


async def _transcripts(backend: Backend, request: ChatRequest) -> list[str]:
    if not (name := backend.catalog.default(Capability.TRANSCRIPTION)):
        raise InvalidRequestError(
            f"The model '{request.model.name}' cannot hear, and no model here can do "
            "transcription for it.",
            param="messages",
            code="unsupported_model",
        )
    model = await backend.catalog.resolve(name, Capability.TRANSCRIPTION)
    transcription = TranscriptionRequest(model, priority=request.priority)

    owner, slots = f"{backend.key} {model.card.weights}", asyncio.Semaphore(_CLIPS_AT_ONCE)

    async def transcribed(clip: Samples | ClipFile) -> str:
        if not isinstance(clip, ClipFile):
            return await text_of(backend, transcription, clip)
        with blaming(clip.param, clip.limit_s):
            return await text_of(backend, transcription, await clip.open())

    async def remembered(clip: Clip) -> str:
        assert not isinstance(clip, Embeddings)  # They belong to a model that hears.
        # Clients send every earlier turn again with each new one.
        async with slots:
            key = await _digest(owner, clip)
            if (text := backend.transcripts.get(key)) is None:
                text = backend.transcripts[key] = await transcribed(clip)
        return text

    return await all_of(map(remembered, request.clips))


async def _digest(owner: str, clip: Samples | ClipFile) -> str:
    if not isinstance(clip, ClipFile):
        return await digest_of(owner, clip)
    digest = await asyncio.to_thread(hashlib.sha256, clip.content)
    return f"{owner} {clip.filename} {digest.hexdigest()}"


def _with_transcripts(turn: Turn, texts: Iterator[str]) -> Turn:
    parts = (next(texts) or NO_SPEECH if isinstance(part, Audio) else part for part in turn.parts)
    return turn.model_copy(update={"parts": joined(list(parts))})
