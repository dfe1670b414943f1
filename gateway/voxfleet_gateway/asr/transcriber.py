"""Cuts a recording into windows and has the workers hear them, in order."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from voxfleet_gateway.asr.chunking import Cutter, WholeCutter, Window, embedded_windows
from voxfleet_gateway.asr.gaps import Gap
from voxfleet_gateway.asr.recognisers.encoder_decoder import Heard, WindowTranscriber
from voxfleet_gateway.asr.recognisers.llm import PromptedTranscriber
from voxfleet_gateway.asr.request import TranscriptionRequest
from voxfleet_gateway.asr.transcript import Passage, to_passage
from voxfleet_gateway.audio.decoding import Source
from voxfleet_gateway.audio.embeddings import Embeddings
from voxfleet_gateway.audio.vad import FRAME_SAMPLES, Vad, VadOptions
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.schemas.notices import EMBEDDINGS_SPLIT, Notice
from voxfleet_shared.concurrency import in_order

T = TypeVar("T")

_BLOCK_SAMPLES = 320 * FRAME_SAMPLES
_LEAST_AHEAD = 2
_MOST_AHEAD_S = 3600
"""A window under way is held in memory, and its embeddings in the budget that all share."""


@dataclass(frozen=True)
class Transcriber:
    """One request's way from audio to passages. It gathers what the caller is to be warned of."""

    backend: Backend
    request: TranscriptionRequest
    gaps: list[Gap] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)

    async def passages(self, source: Source | Embeddings) -> AsyncGenerator[tuple[Passage, Window]]:
        hear = self._in_segments if self.request.model.card.context else self._by_windows
        passage = None
        async with contextlib.aclosing(hear(source)) as results:
            async for heard in results:
                if isinstance(heard, Gap):
                    self.gaps.append(heard)
                elif heard.result.text.strip():
                    passage = to_passage(heard.window, heard.result, self.request.script, passage)
                    yield passage, heard.window

    def _in_segments(self, source: Source | Embeddings) -> AsyncGenerator[Heard | Gap]:
        request = self.request
        transcriber = PromptedTranscriber(
            self.backend, request.model, request.priority, request.memory, request.decoding
        )
        return self._each_window(source, transcriber.transcribe)

    async def _by_windows(self, source: Source | Embeddings) -> AsyncGenerator[Heard | Gap]:
        request = self.request
        transcriber = WindowTranscriber(
            self.backend, request.model, request.priority, request.memory
        )

        async def parts_of(window: Window) -> AsyncIterator[Heard]:
            for heard in await transcriber.transcribe(window, request.decoding):
                yield heard

        settled = None
        async with contextlib.aclosing(self._each_window(source, parts_of)) as results:
            async for heard in results:
                if heard.language_is_clear and heard.result.text.strip():
                    settled = heard.result.language
                for each in await transcriber.steadied(heard, settled, request.decoding):
                    yield each
                    if gap := each.gap:
                        yield gap

    def _each_window(
        self, source: Source | Embeddings, hear: Callable[[Window], AsyncIterator[T]]
    ) -> AsyncGenerator[T]:
        """Keep just enough windows under way to fill the workers."""
        model, registry = self.request.model, self.backend.registry

        def at_once() -> float:
            sizes = [registry.capacity(model.stage(role)) for role in model.card.roles]
            capacity = sum(sizes) + max(sizes) // 2  # The next batch forms while one runs.
            return 1 + max(min(capacity, _MOST_AHEAD_S / model.card.window_seconds), _LEAST_AHEAD)

        return in_order((hear(each) async for each in self._windows(source)), at_once)

    async def _windows(self, source: Source | Embeddings) -> AsyncIterator[Window]:
        card, chunking = self.request.model.card, self.request.chunking
        if isinstance(source, Embeddings):
            for number, part in enumerate(embedded_windows(source, card.window_seconds)):
                self.notices.extend([EMBEDDINGS_SPLIT] * (number == 1))
                yield part
            return

        def cut() -> Iterator[list[Window]]:
            detector = Vad(self.backend.vad)
            kind = WholeCutter if card.context and not chunking else Cutter
            cutter = kind(card.window_seconds, chunking or VadOptions())
            for block in source.blocks(_BLOCK_SAMPLES):
                yield cutter.feed(block, detector.probabilities(block))
            yield cutter.finish()

        # One block per call, so that cancellation is noticed even in hours of silence.
        steps = cut()
        while (windows := await asyncio.to_thread(next, steps, None)) is not None:
            for window in windows:
                yield window
