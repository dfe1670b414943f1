"""The transcription pipeline: a recording in, passages of text out, in order."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from voxfleet_gateway.audio.decoding import Source
from voxfleet_gateway.audio.vad import FRAME_SAMPLES, VoiceDetector
from voxfleet_gateway.audio.windows import Chunking, Cutter, WholeCutter, Window
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.catalog import Model
from voxfleet_gateway.pipelines.embeddings import Embedder
from voxfleet_gateway.pipelines.prompted import CutOff, stream_window
from voxfleet_gateway.pipelines.window import Heard, WindowTranscriber
from voxfleet_gateway.transcript.languages import ChineseScript
from voxfleet_gateway.transcript.notices import SPEAKERS_UNLINKED, Notice, cut_off
from voxfleet_gateway.transcript.passages import Passage, Transcript, to_passage
from voxfleet_gateway.transcript.speakers import SpeakerLabels
from voxfleet_shared.concurrency import ReadAhead
from voxfleet_shared.messages import Decoding, Priority

T = TypeVar("T")

_BLOCK_SAMPLES = 320 * FRAME_SAMPLES
_LEAST_AHEAD = 2
_MOST_AHEAD_S = 7200
"""A window under way is held in memory."""


@dataclass(frozen=True)
class Transcription:
    """What is asked for."""

    model: Model
    decoding: Decoding = field(default_factory=Decoding)
    chunking: Chunking | None = None
    """None leaves it to the kind of model."""
    script: ChineseScript = ChineseScript.SIMPLIFIED
    priority: Priority = Priority.REQUEST
    notices: tuple[Notice, ...] = ()
    """Of whatever the model cannot honour."""


@dataclass(frozen=True)
class Progress:
    passage: Passage
    fraction: float | None
    """How much of the recording is done, if its length is known."""


Event = Progress | Transcript


async def transcribe(
    backend: Backend, request: Transcription, source: Source
) -> AsyncGenerator[Event]:
    """Yield each passage as it is ready, and last the whole transcript."""
    stated, card = source.stated_seconds, request.model.card
    passages: list[Passage] = []
    speakers = SpeakerLabels()
    found = list(request.notices)
    hear = _in_segments if card.context else _by_windows
    async with contextlib.aclosing(hear(backend, request, source)) as results:
        async for heard in results:
            if isinstance(heard, CutOff):
                start = heard.window.start_seconds
                found.append(cut_off(start + heard.after_seconds, heard.window.end_seconds))
            elif heard.result.text.strip():
                previous = passages[-1] if passages else None
                passage = to_passage(heard.window, heard.result, request.script, previous)
                passages.append(speakers.relabelled(passage, heard.window))
                yield Progress(passages[-1], min(1, passage.end / stated) if stated else None)
    found += [SPEAKERS_UNLINKED] * speakers.span_windows
    yield Transcript(tuple(passages), source.decoded_seconds, request.decoding, tuple(found))


def _in_segments(
    backend: Backend, request: Transcription, source: Source
) -> AsyncGenerator[Heard | CutOff]:
    embedder = Embedder(backend, request.model, request.priority)
    return _in_order(
        backend, request, source, lambda window: stream_window(embedder, window, request.decoding)
    )


async def _by_windows(
    backend: Backend, request: Transcription, source: Source
) -> AsyncGenerator[Heard | CutOff]:
    transcriber = WindowTranscriber(backend, request.model, request.priority)

    async def parts_of(window: Window) -> AsyncIterator[Heard]:
        for heard in await transcriber.transcribe(window, request.decoding):
            yield heard

    settled = None
    async with contextlib.aclosing(_in_order(backend, request, source, parts_of)) as in_order:
        async for heard in in_order:
            if heard.language_is_clear and heard.result.text.strip():
                settled = heard.result.language
            for each in await transcriber.steadied(heard, settled, request.decoding):
                yield each


async def _in_order(
    backend: Backend,
    request: Transcription,
    source: Source,
    hear: Callable[[Window], AsyncIterator[T]],
) -> AsyncGenerator[T]:
    """Keep just enough windows under way to fill the workers; a slow reader holds back the rest."""
    under_way: deque[ReadAhead[T]] = deque()
    try:
        async for window in _windows(backend, request, source):
            under_way.append(ReadAhead(hear(window)))
            ahead = _windows_ahead(backend, request.model)
            while under_way and (under_way[0].ended or len(under_way) > ahead):
                async for result in under_way[0]:
                    yield result
                under_way.popleft()
        for remaining in under_way:
            async for result in remaining:
                yield result
    finally:
        await asyncio.gather(*(each.aclose() for each in under_way))


def _windows_ahead(backend: Backend, model: Model) -> float:
    workers = (
        each for role in model.card.roles for each in backend.roster.ready(model.stage(role))
    )
    capacity = sum(each.capacity for each in workers)
    return max(min(capacity, _MOST_AHEAD_S / model.card.window_seconds), _LEAST_AHEAD)


async def _windows(
    backend: Backend, request: Transcription, source: Source
) -> AsyncIterator[Window]:
    card = request.model.card

    def cut() -> Iterator[list[Window]]:
        detector = VoiceDetector(backend.vad)
        kind = WholeCutter if card.context and not request.chunking else Cutter
        cutter = kind(card.window_seconds, request.chunking or Chunking())
        for block in source.blocks(_BLOCK_SAMPLES):
            yield cutter.feed(block, detector.probabilities(block))
        yield cutter.finish()

    # One block per call, so that cancellation is noticed even in hours of silence.
    steps = cut()
    while (windows := await asyncio.to_thread(next, steps, None)) is not None:
        for window in windows:
            yield window
