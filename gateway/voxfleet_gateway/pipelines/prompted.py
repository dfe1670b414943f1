"""Transcribes one window with a language model, which streams it segment by segment."""

import contextlib
from collections.abc import AsyncGenerator
from dataclasses import dataclass

from pydantic import TypeAdapter

from voxfleet_gateway.audio.windows import Window
from voxfleet_gateway.pipelines.embeddings import Embedder
from voxfleet_gateway.pipelines.window import Heard, audible, task_for
from voxfleet_shared.messages import Decoding, Segments

_SEGMENTS = TypeAdapter(Segments)


@dataclass(frozen=True)
class CutOff:
    """The model ran out of tokens before the window's end."""

    window: Window
    after_seconds: float


async def stream_window(
    embedder: Embedder, window: Window, decoding: Decoding
) -> AsyncGenerator[Heard | CutOff]:
    pieces = embedder.generate(
        [audible(window)], lambda names: task_for(window, names[0], decoding), _SEGMENTS
    )
    reached = 0.0
    async with contextlib.aclosing(pieces):
        async for piece in pieces:
            for segment in piece.segments:
                reached = segment.start
                yield Heard(window, segment)
            if piece.ending and piece.ending.cut_off:
                yield CutOff(window, reached)
