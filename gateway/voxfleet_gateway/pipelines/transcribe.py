"""The transcription pipeline: a recording in, passages of text out, in order."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from voxfleet_gateway.audio.decoding import Decoded, Source
from voxfleet_gateway.audio.levels import Samples
from voxfleet_gateway.audio.vad import FRAME_SAMPLES, VoiceDetector
from voxfleet_gateway.audio.windows import Chunking, Cutter, WholeCutter, Window
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.catalog import Model
from voxfleet_gateway.pipelines.memory import NO_MEMORY, Memory
from voxfleet_gateway.pipelines.prompted import CutOff, stream_window
from voxfleet_gateway.pipelines.window import Heard, WindowTranscriber
from voxfleet_gateway.transcript.languages import ChineseScript
from voxfleet_gateway.transcript.notices import SPEAKERS_UNLINKED, Notice, cut_off
from voxfleet_gateway.transcript.passages import Passage, Transcript, to_passage
from voxfleet_gateway.transcript.speakers import SpeakerLabels
from voxfleet_shared.concurrency import in_order
from voxfleet_shared.messages import Priority
from voxfleet_shared.transcription import Decoding

T = TypeVar("T")

_BLOCK_SAMPLES = 320 * FRAME_SAMPLES
_LEAST_AHEAD = 2
_MOST_AHEAD_S = 3600
"""A window under way is held in memory, and its embeddings in the budget that all share."""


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
    memory: Memory = NO_MEMORY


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
                yield Progress(
                    passages[-1], min(1, round(passage.end / stated, 3)) if stated else None
                )
    found += [Notice("damaged_audio", message) for message in source.damage]
    found += [SPEAKERS_UNLINKED] * speakers.span_windows
    yield Transcript(tuple(passages), source.decoded_seconds, request.decoding, tuple(found))


async def text_of(backend: Backend, request: Transcription, samples: Samples) -> str:
    events = transcribe(backend, request, Decoded(samples))
    [text] = [event.text async for event in events if isinstance(event, Transcript)]
    return text


def _in_segments(
    backend: Backend, request: Transcription, source: Source
) -> AsyncGenerator[Heard | CutOff]:
    hear = partial(
        stream_window, backend, request.model, request.priority, request.memory, request.decoding
    )
    return _each_window(backend, request, source, hear)


async def _by_windows(
    backend: Backend, request: Transcription, source: Source
) -> AsyncGenerator[Heard | CutOff]:
    transcriber = WindowTranscriber(backend, request.model, request.priority, request.memory)

    async def parts_of(window: Window) -> AsyncIterator[Heard]:
        for heard in await transcriber.transcribe(window, request.decoding):
            yield heard

    settled = None
    async with contextlib.aclosing(_each_window(backend, request, source, parts_of)) as results:
        async for heard in results:
            if heard.language_is_clear and heard.result.text.strip():
                settled = heard.result.language
            for each in await transcriber.steadied(heard, settled, request.decoding):
                yield each


def _each_window(
    backend: Backend,
    request: Transcription,
    source: Source,
    hear: Callable[[Window], AsyncIterator[T]],
) -> AsyncGenerator[T]:
    """Keep just enough windows under way to fill the workers."""
    model = request.model

    def at_once() -> float:
        capacity = sum(backend.roster.capacity(model.stage(role)) for role in model.card.roles)
        return 1 + max(min(capacity, _MOST_AHEAD_S / model.card.window_seconds), _LEAST_AHEAD)

    return in_order((hear(each) async for each in _windows(backend, request, source)), at_once)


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
