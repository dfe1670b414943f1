"""The diarization pipeline: labels passages by speaker embedding, or by audio channel."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncGenerator, AsyncIterator, Sequence

from voxfleet_gateway.asr.chunking import AudioWindow
from voxfleet_gateway.asr.diarization.embeddings import (
    EmbeddedPassage,
    SpeakerEmbedder,
    read_enrolment_audio,
)
from voxfleet_gateway.asr.diarization.labelling import (
    ClusteringLabeller,
    LinkingLabeller,
)
from voxfleet_gateway.asr.diarization.naming import LabelAllocator, letter_labels
from voxfleet_gateway.asr.diarization.remembered import RememberedSpeakers, load_remembered
from voxfleet_gateway.asr.diarization.thresholds import SpeakerThresholds
from voxfleet_gateway.asr.diarization.turns import split_turns
from voxfleet_gateway.asr.request import NO_HINTS, TranscriptionRequest
from voxfleet_gateway.asr.transcriber import RecordingTranscriber
from voxfleet_gateway.asr.transcript import (
    Gap,
    GapCause,
    Passage,
    respace_after,
    spread_over_speech,
)
from voxfleet_gateway.audio.decoding import AudioSource
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.catalog import ServedModel
from voxfleet_gateway.schemas import notices
from voxfleet_shared.concurrency import chain_prefetched, gather_or_cancel
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.messages import Role

_STREAM_DELAY_S = 60
"""A stream buffers this much audio, because clustering needs it to separate speakers."""
_MAX_CHANNELS = 8
_CHANNEL_TURN_PAUSE_S = 0.6
"""A pause this long ends a turn, since it leaves time for a reply on another channel."""


async def find_speaker_model(backend: Backend, request: TranscriptionRequest) -> ServedModel | None:
    """The speaker model that the request needs, or that would link the ASR model's own labels."""
    hints, has_own = request.speakers, request.has_own_labels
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


async def diarize(
    transcriber: RecordingTranscriber, model: ServedModel, source: AudioSource
) -> AsyncGenerator[Passage]:
    """Transcribe a recording, and yield its speaker turns in order."""
    request = transcriber.request
    hints = request.speakers or NO_HINTS
    embedder = SpeakerEmbedder(transcriber.backend, model, request.priority, request.checkpoint)
    references = await read_enrolment_audio(transcriber.backend, hints.names, hints.references)
    enrolled = {name: await embedder.enrol(speech) for name, speech in references.items()}
    remembered = await load_remembered(embedder) if hints.identify else RememberedSpeakers()
    if remembered.unusable:
        transcriber.notices.append(notices.voiceprint_outdated(remembered.unusable))
    assert model.card.speaker_calibration
    thresholds = SpeakerThresholds.of(model.card.speaker_calibration)
    names = LabelAllocator(thresholds, enrolled, remembered.voiceprints)
    labeller_type = LinkingLabeller if request.has_own_labels else ClusteringLabeller
    labeller = labeller_type(thresholds, hints, names)
    stage, found = model.stage(Role.ENCODER), set()

    async def embed(passage: Passage, window: AudioWindow) -> AsyncIterator[EmbeddedPassage]:
        yield await embedder.embed_passage(spread_over_speech(passage, window), window)

    def concurrency() -> int:
        return 1 + transcriber.backend.registry.capacity(stage)

    passages = transcriber.passages(source)
    items = chain_prefetched((embed(*each) async for each in passages), concurrency)
    async with contextlib.aclosing(passages), contextlib.aclosing(items):
        async for passage in _label_passages(labeller, items, request.streamed):
            if passage.speaker:
                found.add(passage.speaker)
            else:
                transcriber.gaps.append(Gap(passage.start, passage.end, GapCause.BACKGROUND))
            yield passage
    for label, centroid in labeller.speaker_centroids().items():
        if label in found:
            transcriber.voiceprints[label] = embedder.voiceprint(centroid)
    if found and not hints.min_speakers <= len(found) <= hints.max_speakers:
        transcriber.notices.append(notices.speaker_count(len(found)))
    transcriber.notices.extend(map(notices.speaker_not_found, names.unclaimed))


async def _label_passages(
    labeller: ClusteringLabeller | LinkingLabeller,
    items: AsyncIterator[EmbeddedPassage],
    streamed: bool,
) -> AsyncIterator[Passage]:
    pending: list[EmbeddedPassage] = []
    async for embedded in items:
        is_due = pending and pending[-1].passage.end - pending[0].passage.start >= _STREAM_DELAY_S
        if streamed and is_due:  # Only now, so that the last call has something to label.
            for passage in await asyncio.to_thread(labeller.label, pending, is_last=False):
                yield passage
            pending = []
        pending.append(embedded)
        await asyncio.to_thread(labeller.add, embedded)
        if streamed and labeller.is_final(pending):
            for passage in labeller.label(pending, is_last=False):
                yield passage
            pending = []
    if pending:
        for passage in await asyncio.to_thread(labeller.label, pending, is_last=True):
            yield passage


async def diarize_by_channel(
    transcriber: RecordingTranscriber, names: Sequence[str], source: AudioSource
) -> AsyncGenerator[Passage]:
    """Treat each channel as one speaker, and yield their turns in order of start time."""
    labels = channel_labels(names, source.channel_count)
    channels = await asyncio.to_thread(source.by_channel)
    if len(channels) == 1:
        transcriber.notices.append(notices.ONE_CHANNEL)
    transcriber.request.checkpoint.limit_progress(0)
    async with contextlib.AsyncExitStack() as stack:
        streams = [
            await stack.enter_async_context(contextlib.aclosing(_channel_turns(transcriber, *each)))
            for each in zip(channels, labels, strict=True)
        ]

        async def head(stream: AsyncGenerator[Passage]) -> Passage | None:
            return await anext(stream, None)

        heads, previous = await gather_or_cancel(map(head, streams)), None
        wordless = [channel for channel, first in zip(channels, heads, strict=True) if not first]
        if any(heads) and any(channel.is_duplicate for channel in wordless):
            transcriber.notices.append(notices.SAME_CHANNELS)
        while waiting := [(each.start, at, each) for at, each in enumerate(heads) if each]:
            _, channel, first = min(waiting)
            transcriber.request.checkpoint.limit_progress(first.start)
            yield (previous := respace_after(first, previous))
            heads[channel] = await head(streams[channel])


def channel_labels(names: Sequence[str], count: int) -> Sequence[str]:
    if count > _MAX_CHANNELS:
        raise InvalidRequestError(
            f"The recording has {count} channels; up to {_MAX_CHANNELS} can be kept separate.",
            param="channels",
        )
    if names and len(names) != count:
        raise InvalidRequestError(
            f"Give one name for each channel: the recording has {count}, not {len(names)}.",
            param="known_speaker_names",
        )
    return names or list(itertools.islice(letter_labels(), count))


async def _channel_turns(
    transcriber: RecordingTranscriber, channel: AudioSource, label: str
) -> AsyncGenerator[Passage]:
    async with contextlib.aclosing(transcriber.passages(channel)) as passages:
        async for passage, window in passages:
            spread = spread_over_speech(passage, window)
            speakers = [label] * len(spread.words)
            for turn in split_turns(spread, speakers, window.speech, _CHANNEL_TURN_PAUSE_S):
                yield turn
