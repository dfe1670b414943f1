"""The transcription pipeline: a recording in, passages of text out, in order."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from dataclasses import dataclass, field
from typing import BinaryIO

from voxfleet_gateway.audio.decoding import Recording
from voxfleet_gateway.audio.vad import FRAME_SAMPLES, VoiceDetector
from voxfleet_gateway.audio.windows import Chunking, Cutter, Window
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.catalog import Model
from voxfleet_gateway.pipelines.window import Heard, WindowTranscriber
from voxfleet_gateway.transcript.languages import ChineseScript
from voxfleet_gateway.transcript.passages import Passage, Transcript, to_passage
from voxfleet_shared.concurrency import cancel_all
from voxfleet_shared.messages import Decoding, Priority

_BLOCK_SAMPLES = 320 * FRAME_SAMPLES
_LEAST_AHEAD = 2


@dataclass(frozen=True)
class Transcription:
    """What is asked for."""

    model: Model
    decoding: Decoding = field(default_factory=Decoding)
    chunking: Chunking = field(default_factory=Chunking)
    script: ChineseScript = ChineseScript.SIMPLIFIED
    priority: Priority = Priority.REQUEST


@dataclass(frozen=True)
class Progress:
    passage: Passage
    fraction: float | None
    """How much of the recording is done, if its length is known."""


Event = Progress | Transcript


async def transcribe(
    backend: Backend, request: Transcription, file: BinaryIO, filename: str = ""
) -> AsyncGenerator[Event]:
    """Yield each passage as it is ready, and last the whole transcript."""
    recording = await asyncio.to_thread(Recording, file, filename)
    stated = recording.stated_seconds
    transcriber = WindowTranscriber(backend, request.model, request.priority)
    passages: list[Passage] = []
    in_order = _in_order(backend, request, transcriber, _windows(backend, request, recording))
    async with contextlib.aclosing(in_order):
        async for heard in _with_steady_language(in_order, transcriber, request.decoding):
            if heard.result.text.strip():
                previous = passages[-1] if passages else None
                passages.append(to_passage(heard.window, heard.result, request.script, previous))
                yield Progress(passages[-1], min(1, passages[-1].end / stated) if stated else None)
    yield Transcript(tuple(passages), recording.decoded_seconds, request.decoding)


async def _windows(
    backend: Backend, request: Transcription, recording: Recording
) -> AsyncIterator[Window]:
    def cut() -> Iterator[list[Window]]:
        detector = VoiceDetector(backend.vad)
        cutter = Cutter(request.model.card.window_seconds, request.chunking)
        for block in recording.blocks(_BLOCK_SAMPLES):
            yield cutter.feed(block, detector.probabilities(block))
        yield cutter.finish()

    # One block per call, so that cancellation is noticed even in hours of silence.
    steps = cut()
    while (windows := await asyncio.to_thread(next, steps, None)) is not None:
        for window in windows:
            yield window


async def _in_order(
    backend: Backend,
    request: Transcription,
    transcriber: WindowTranscriber,
    windows: AsyncIterator[Window],
) -> AsyncGenerator[Heard]:
    """Keep just enough windows under way to fill the workers; a slow reader holds back the rest."""
    stages = [request.model.stage(role) for role in request.model.card.roles]
    under_way: deque[asyncio.Task[list[Heard]]] = deque()
    try:
        async for window in windows:
            under_way.append(asyncio.create_task(transcriber.transcribe(window, request.decoding)))
            capacity = sum(
                each.capacity for stage in stages for each in backend.roster.ready(stage)
            )
            while under_way and (
                under_way[0].done() or len(under_way) > max(capacity, _LEAST_AHEAD)
            ):
                for heard in await under_way.popleft():
                    yield heard
        while under_way:
            for heard in await under_way.popleft():
                yield heard
    finally:
        await cancel_all(under_way)


async def _with_steady_language(
    in_order: AsyncIterator[Heard], transcriber: WindowTranscriber, decoding: Decoding
) -> AsyncIterator[Heard]:
    settled = None
    async for heard in in_order:
        if heard.language_is_clear and heard.result.text.strip():
            settled = heard.result.language
        for each in await transcriber.steadied(heard, settled, decoding):
            yield each
