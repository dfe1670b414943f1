"""Transcribes one window with a language model, which streams it segment by segment.

What has been released is never redone. So speech that the model passes over is heard apart before
the next segment goes out, and from a doubtful segment on, everything is held back.
"""

import contextlib
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass

from pydantic import TypeAdapter

from voxfleet_gateway.asr.checkpoint import JobCheckpoint
from voxfleet_gateway.asr.chunking import EmbeddedWindow, Window
from voxfleet_gateway.asr.gaps import SHORTEST_GAP_S, Cause, Gap
from voxfleet_gateway.asr.recognisers.encoder_decoder import (
    REDONE,
    Heard,
    audible,
    gap_over,
    task_for,
)
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.backend.embeddings import embedding_of
from voxfleet_gateway.backend.tensor_cache import TensorCache
from voxfleet_gateway.catalog import ServedModel
from voxfleet_shared.concurrency import all_of
from voxfleet_shared.messages import Priority, Role
from voxfleet_shared.transcription import (
    LOOPING_COMPRESSION,
    DecodingOptions,
    Segment,
    Segments,
    is_sparse,
)

_SEGMENTS = TypeAdapter(Segments)
_RETRIES = 2
_SLACK_S = 0.5
"""A model's times are this rough."""


@dataclass(frozen=True)
class PromptedTranscriber:
    backend: Backend
    model: ServedModel
    priority: Priority
    memory: JobCheckpoint
    decoding: DecodingOptions

    async def transcribe(
        self, window: Window, retries: int = _RETRIES
    ) -> AsyncGenerator[Heard | Gap]:
        reached, previous = 0.0, None
        held: list[Heard | Gap] = []
        async with contextlib.aclosing(self._segments(window)) as segments:
            async for segment, is_cut_off in segments:
                fault = Cause.CUT_OFF if is_cut_off else _fault(window, segment, previous)
                previous = segment
                if fault or held:
                    held += _with_fault(window, segment, fault)
                    continue
                for each in await self._passed_over(window, reached, segment.start, retries):
                    yield each
                yield Heard(window, segment)
                reached = max(reached, segment.end)
        if held:
            rest = await self._again(window, reached, held, retries)
        else:
            rest = await self._passed_over(window, reached, window.seconds, retries)
        for each in rest:
            yield each

    async def _passed_over(
        self, window: Window, start: float, end: float, retries: int
    ) -> Sequence[Heard | Gap]:
        inner = window.between(start + _SLACK_S * bool(start), end - _SLACK_S)
        if inner.speech_seconds < SHORTEST_GAP_S:
            return []
        part = window.between(start, end)
        found = await self._apart(part, window, retries)
        return found if _has_sound_text(found) else [gap_over(part, Cause.MISSED)]

    async def _again(
        self, window: Window, start: float, held: Sequence[Heard | Gap], retries: int
    ) -> Sequence[Heard | Gap]:
        found = await self._apart(window.between(start, window.seconds), window, retries)
        return found if _has_sound_text(found) else held

    async def _apart(self, part: Window, whole: Window, retries: int) -> list[Heard | Gap]:
        """The same audio would get the same answer, so a part that is all the speech is halved."""

        async def collected(each: Window) -> list[Heard | Gap]:
            return [item async for item in self.transcribe(each, retries - 1)]

        if not retries or not part.phrases:
            return []
        parts = [part] if part.speech_seconds < whole.speech_seconds else part.halves()
        REDONE.labels("split").inc(bool(parts))
        return [item for items in await all_of(map(collected, parts)) for item in items]

    async def _segments(self, window: Window) -> AsyncGenerator[tuple[Segment, bool]]:
        """With each, whether the model ran out of tokens there."""

        async def ask() -> AsyncGenerator[Segments]:
            clip = window.embeddings if isinstance(window, EmbeddedWindow) else audible(window)
            recipe = await embedding_of(self.backend, self.model, clip)
            task = task_for(window, recipe.name, self.decoding)
            supply = TensorCache(self.backend, [recipe], self.priority)
            reply = supply.generate(self.model.stage(Role.DECODER), task, _SEGMENTS)
            async with contextlib.aclosing(reply):
                async for piece in reply:
                    yield piece

        question = f"segments {self.model.card.weights} {self.decoding.model_dump_json()}"
        async with contextlib.aclosing(self.memory.each(window, question, _SEGMENTS, ask)) as reply:
            async for piece in reply:
                is_cut_off = bool(piece.ending and piece.ending.cut_off)
                for segment in piece.segments:
                    yield segment, is_cut_off and segment is piece.segments[-1]


def _fault(window: Window, segment: Segment, previous: Segment | None) -> Cause | None:
    is_stuck = previous and segment.text == previous.text and segment.speaker == previous.speaker
    speech_seconds = window.between(segment.start, segment.end).speech_seconds
    is_silent = window.phrases and not speech_seconds
    is_unspoken = previous and (segment.start < previous.end - _SLACK_S or is_silent)
    if segment.compression_ratio > LOOPING_COMPRESSION or (is_stuck and is_unspoken):
        return Cause.LOOP
    return Cause.MISSED if is_sparse(segment.text, speech_seconds) else None


def _with_fault(window: Window, segment: Segment, fault: Cause | None) -> list[Heard | Gap]:
    start = window.start_seconds
    end = window.end_seconds if fault is Cause.CUT_OFF else start + segment.end
    return [Heard(window, segment), *([Gap(start + segment.start, end, fault)] if fault else [])]


def _has_sound_text(found: Sequence[Heard | Gap]) -> bool:
    """Some of it is in no gap."""
    gaps = [each for each in found if isinstance(each, Gap)]
    middles = (
        each.window.start_seconds + (each.result.start + each.result.end) / 2
        for each in found
        if isinstance(each, Heard) and isinstance(each.result, Segment)
    )
    return any(not any(gap.start <= middle <= gap.end for gap in gaps) for middle in middles)
