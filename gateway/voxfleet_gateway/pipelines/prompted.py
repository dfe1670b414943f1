"""Transcribes one window with a language model, which streams it segment by segment."""

import contextlib
from collections.abc import AsyncGenerator
from dataclasses import dataclass

from pydantic import TypeAdapter

from voxfleet_gateway.audio.windows import Window
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.catalog import Model
from voxfleet_gateway.pipelines.derived import Supply
from voxfleet_gateway.pipelines.embeddings import embedding_of
from voxfleet_gateway.pipelines.memory import Memory
from voxfleet_gateway.pipelines.window import Heard, audible, task_for
from voxfleet_shared.messages import Priority, Role
from voxfleet_shared.transcription import Decoding, Segments

_SEGMENTS = TypeAdapter(Segments)


@dataclass(frozen=True)
class CutOff:
    """The model ran out of tokens before the window's end."""

    window: Window
    after_seconds: float


async def stream_window(
    backend: Backend,
    model: Model,
    priority: Priority,
    memory: Memory,
    decoding: Decoding,
    window: Window,
) -> AsyncGenerator[Heard | CutOff]:
    async def ask() -> AsyncGenerator[Segments]:
        recipe = await embedding_of(backend, model, audible(window))
        task = task_for(window, recipe.name, decoding)
        supply = Supply(backend, [recipe], priority)
        reply = supply.generate(model.stage(Role.DECODER), task, _SEGMENTS)
        async with contextlib.aclosing(reply):
            async for piece in reply:
                yield piece

    question = f"segments {model.card.weights} {decoding.model_dump_json()}"
    pieces = memory.each(window, question, _SEGMENTS, ask)
    reached = 0.0
    async with contextlib.aclosing(pieces):
        async for piece in pieces:
            for segment in piece.segments:
                reached = segment.start
                yield Heard(window, segment)
            if piece.ending and piece.ending.cut_off:
                yield CutOff(window, reached)
