"""A recording's passages with their speakers, told apart by voice."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator

from voxfleet_gateway.asr.chunking import Window
from voxfleet_gateway.asr.diarization.clustering import Clusterer
from voxfleet_gateway.asr.diarization.embedder import Sampler, read_references
from voxfleet_gateway.asr.diarization.linking import Linker
from voxfleet_gateway.asr.diarization.names import Names
from voxfleet_gateway.asr.diarization.utterances import Sampled
from voxfleet_gateway.asr.gaps import Cause, Gap
from voxfleet_gateway.asr.request import NO_HINTS, TranscriptionRequest
from voxfleet_gateway.asr.transcriber import Transcriber
from voxfleet_gateway.asr.transcript import Passage, spread_over_speech
from voxfleet_gateway.audio.decoding import Source
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.catalog import ServedModel
from voxfleet_gateway.schemas import notices
from voxfleet_shared.concurrency import in_order
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.messages import Capability, Role

_STREAMED_AFTER_S = 60
"""A stream holds back this much, because a voice takes a while to tell from another."""


async def speaker_model(backend: Backend, request: TranscriptionRequest) -> ServedModel | None:
    """The one that the request needs, or that would improve on the model's own labels."""
    hints, has_own = request.speakers, _has_own_labels(request)
    if (hints and hints.by_channel) or not (hints or has_own):
        return None
    is_needed = not has_own or hints not in (None, NO_HINTS)
    model = request.speaker_model or await backend.catalog.speaker_model(is_needed)
    if is_needed and not model:
        raise InvalidRequestError(
            "Counting or recognising speakers needs a speaker model, and none is set up.",
            param="model",
            code="unsupported_model",
        )
    return model


async def by_voice(
    hearing: Transcriber, model: ServedModel, source: Source
) -> AsyncGenerator[Passage]:
    request = hearing.request
    hints = request.speakers or NO_HINTS
    sampler = Sampler(hearing.backend, model, request.priority, request.memory)
    references = await read_references(hearing.backend, hints.names, hints.references)
    known = {name: await sampler.voice_of(speech) for name, speech in references.items()}
    names = Names(known, model.card.clustering_threshold)
    kind = Linker if _has_own_labels(request) else Clusterer
    labeller = kind(model.card.clustering_threshold, hints, names)
    found = set()
    async with (
        contextlib.aclosing(hearing.passages(source)) as passages,
        contextlib.aclosing(_sampled(hearing, sampler, passages)) as samples,
    ):
        async for passage in _labelled(labeller, samples, request.streamed):
            if passage.speaker:
                found.add(passage.speaker)
            else:
                hearing.gaps.append(Gap(passage.start, passage.end, Cause.BACKGROUND))
            yield passage
    if found and not hints.least <= len(found) <= hints.most:
        hearing.notices.append(notices.speaker_count(len(found)))
    hearing.notices.extend(map(notices.speaker_not_found, names.unclaimed))


def _has_own_labels(request: TranscriptionRequest) -> bool:
    return Capability.DIARIZATION in request.model.card.capabilities


def _sampled(
    hearing: Transcriber, sampler: Sampler, passages: AsyncIterator[tuple[Passage, Window]]
) -> AsyncGenerator[Sampled]:
    stage = sampler.model.stage(Role.ENCODER)

    async def sample(passage: Passage, window: Window) -> AsyncIterator[Sampled]:
        yield await sampler.sampled(spread_over_speech(passage, window), window)

    work = (sample(*each) async for each in passages)
    return in_order(work, lambda: 1 + hearing.backend.registry.capacity(stage))


async def _labelled(
    labeller: Clusterer | Linker, samples: AsyncIterator[Sampled], streamed: bool
) -> AsyncIterator[Passage]:
    held: list[Sampled] = []
    async for sampled in samples:
        is_due = held and held[-1].passage.end - held[0].passage.start >= _STREAMED_AFTER_S
        if streamed and is_due:  # Only now, so that the last call has something to label.
            for passage in await asyncio.to_thread(labeller.labelled, held, is_last=False):
                yield passage
            held = []
        held.append(sampled)
        await asyncio.to_thread(labeller.hear, sampled)
        if streamed and labeller.is_sure_of(held):
            for passage in labeller.labelled(held, is_last=False):
                yield passage
            held = []
    if held:
        for passage in await asyncio.to_thread(labeller.labelled, held, is_last=True):
            yield passage
