"""The transcription pipeline: a recording in, passages of text out, in order."""

import contextlib
from collections.abc import AsyncGenerator
from dataclasses import dataclass

import numpy as np

from voxfleet_gateway.audio.decoding import Decoded, Source
from voxfleet_gateway.audio.levels import Samples
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.catalog import Model
from voxfleet_gateway.pipelines.channels import by_channel, channel_labels
from voxfleet_gateway.pipelines.diarize import by_voice, speaker_model
from voxfleet_gateway.pipelines.hearing import Hearing
from voxfleet_gateway.pipelines.hearing import Transcription as Transcription
from voxfleet_gateway.pipelines.voiceprints import read_references
from voxfleet_gateway.transcript.gaps import notices_of
from voxfleet_gateway.transcript.notices import SPEAKERS_UNLINKED, Notice
from voxfleet_gateway.transcript.passages import Passage, Transcript
from voxfleet_gateway.transcript.speakers import SpeakerLabels


@dataclass(frozen=True)
class Progress:
    passage: Passage
    fraction: float | None
    """How much of the recording is done, if its length is known."""


Event = Progress | Transcript


async def check(backend: Backend, request: Transcription, source: Source) -> list[Model]:
    """Raise whatever `transcribe` would before it decodes. Returns the models that it needs."""
    hints, model = request.speakers, await speaker_model(backend, request)
    if hints and hints.by_channel:
        channel_labels(hints.names, source.channel_count)
    elif hints and model:
        await read_references(backend, hints.names, hints.references)
    return [request.model, model] if model else [request.model]


async def transcribe(
    backend: Backend, request: Transcription, source: Source
) -> AsyncGenerator[Event]:
    """Yield each passage as it is ready, and last the whole transcript."""
    hearing, stated = Hearing(backend, request), source.stated_seconds
    passages: list[Passage] = []
    async with contextlib.aclosing(await _passages(hearing, source)) as results:
        async for passage in results:
            passages.append(passage)
            yield Progress(passage, min(1, round(passage.end / stated, 3)) if stated else None)
    damage = [Notice("damaged_audio", message) for message in source.damage]
    found = (*request.notices, *notices_of(hearing.gaps), *damage, *hearing.notices)
    yield Transcript(tuple(passages), source.decoded_seconds, request.decoding, found)


async def transcript_of(
    backend: Backend, request: Transcription, audio: Samples | Source
) -> Transcript:
    events = transcribe(
        backend, request, Decoded(audio) if isinstance(audio, np.ndarray) else audio
    )
    [transcript] = [event async for event in events if isinstance(event, Transcript)]
    return transcript


async def text_of(backend: Backend, request: Transcription, audio: Samples | Source) -> str:
    return (await transcript_of(backend, request, audio)).text


async def _passages(hearing: Hearing, source: Source) -> AsyncGenerator[Passage]:
    hints = hearing.request.speakers
    if hints and hints.by_channel:
        return by_channel(hearing, hints.names, source)
    if model := await speaker_model(hearing.backend, hearing.request):
        return by_voice(hearing, model, source)
    return _as_heard(hearing, source)


async def _as_heard(hearing: Hearing, source: Source) -> AsyncGenerator[Passage]:
    labels = SpeakerLabels()
    async with contextlib.aclosing(hearing.passages(source)) as passages:
        async for passage, window in passages:
            yield labels.relabelled(passage, window)
    hearing.notices.extend([SPEAKERS_UNLINKED] * labels.span_windows)
