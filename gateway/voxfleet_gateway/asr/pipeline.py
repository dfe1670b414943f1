"""The ASR pipeline: a recording in, passages of text out, in order."""

import asyncio
import contextlib
import functools
import os
from collections.abc import AsyncGenerator
from dataclasses import dataclass, replace
from typing import BinaryIO

import numpy as np

from voxfleet_gateway.asr.alignment.aligner import align
from voxfleet_gateway.asr.diarization import pipeline as diarization
from voxfleet_gateway.asr.diarization.embeddings import read_enrolment_audio
from voxfleet_gateway.asr.diarization.labelling import UnlinkedLabels
from voxfleet_gateway.asr.names import NameSpellings
from voxfleet_gateway.asr.recognisers import recogniser_for
from voxfleet_gateway.asr.redaction.pipeline import check_redaction, redact_passages
from voxfleet_gateway.asr.request import NO_HINTS, TranscriptionRequest
from voxfleet_gateway.asr.transcriber import RecordingTranscriber
from voxfleet_gateway.asr.transcript import Passage, Transcript, gap_notices
from voxfleet_gateway.audio.decoding import AudioSource, InMemoryAudio, Recording
from voxfleet_gateway.audio.embeddings import Embeddings
from voxfleet_gateway.audio.overlap import OverlapDetector
from voxfleet_gateway.audio.samples import Samples
from voxfleet_gateway.audio.tracks import choose_tracks
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.catalog import ServedModel
from voxfleet_gateway.limits import offload
from voxfleet_gateway.schemas.notices import (
    SPEAKERS_UNLINKED,
    Notice,
    channels_overlap,
    track_not_read,
)
from voxfleet_gateway.storage.usage import Usage
from voxfleet_shared.config import MB
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.messages import Capability

_LARGE_UPLOAD_BYTES = 8 << 20


@dataclass(frozen=True)
class PassageReady:
    passage: Passage
    fraction: float | None
    """How much of the recording is done, if its length is known."""


TranscriptionEvent = PassageReady | Transcript


async def validate_request(
    backend: Backend, request: TranscriptionRequest, source: AudioSource | Embeddings
) -> list[ServedModel]:
    """Raise whatever `transcribe` would before decoding, and return the models that it needs."""
    await check_redaction(backend, request)
    if isinstance(source, Embeddings):
        _check_needs_no_audio(request)
        return [request.model]
    hints, model = request.speakers, await diarization.find_speaker_model(backend, request)
    if hints and hints.by_channel:
        # With several tracks, the channels are known only once the tracks have been chosen.
        if not (isinstance(source, Recording) and len(source.tracks) > 1):
            diarization.channel_labels(hints.names, source.channel_count)
    elif hints and model:
        await read_enrolment_audio(backend, hints.names, hints.references)
    return [it for it in (request.model, request.model.fallback, model) if it]


async def transcribe(
    backend: Backend, request: TranscriptionRequest, source: AudioSource | Embeddings
) -> AsyncGenerator[TranscriptionEvent]:
    """Yield each passage as it is ready, and last the whole transcript."""
    model, streamed_s = request.model.name, 0.0
    try:
        async with contextlib.aclosing(_transcribe(backend, request, source)) as events:
            async for event in events:
                if isinstance(event, Transcript):
                    streamed_s = 0
                    usage = Usage(requests=1, audio_seconds=event.seconds)
                    await backend.usage.record(model, usage)
                elif request.streamed:
                    streamed_s = max(streamed_s, event.passage.end)
                yield event
    finally:
        if streamed_s:  # A stream that was cut short counts as far as it got.
            backend.usage.add(model, Usage(requests=1, audio_seconds=streamed_s))


async def _transcribe(
    backend: Backend, request: TranscriptionRequest, source: AudioSource | Embeddings
) -> AsyncGenerator[TranscriptionEvent]:
    await check_redaction(backend, request)
    model = await backend.catalog.downloaded(request.model, Capability.TRANSCRIPTION)
    request = replace(request, model=model)  # It may be the fallback, chosen for its language.
    transcriber, stated = RecordingTranscriber(backend, request), source.stated_seconds
    overlap = OverlapDetector(backend.vad)
    if isinstance(source, Recording):
        source = await _with_speech_tracks(transcriber, source)
        source.before_downmix = overlap.feed
    passages: list[Passage] = []
    results = await _passages(transcriber, source)
    if request.redact:
        results = redact_passages(results, request, transcriber.notices)
    async with contextlib.aclosing(results):
        async for passage in results:
            passages.append(passage)
            yield PassageReady(passage, min(1, round(passage.end / stated, 3)) if stated else None)
    if recogniser_for(request.model).varies_names and not request.streamed:
        names = NameSpellings(" ".join([request.decoding.prompt, *request.decoding.keywords]))
        passages = await asyncio.to_thread(names.respell_all, passages)
    if (overlap_at := await overlap.finish()) is not None:
        transcriber.notices.append(channels_overlap(overlap_at))
    damage = [Notice("damaged_audio", message) for message in source.damage]
    notices = (*request.notices, *gap_notices(transcriber.gaps), *damage, *transcriber.notices)
    seconds = source.decoded_seconds
    transcript = Transcript(
        tuple(passages),
        seconds,
        request.decoding,
        notices,
        request.model.name,
        voiceprints=transcriber.voiceprints,
    )
    if text := request.text_to_align:  # Even a short text may take a while against hours of speech.
        phrases = sorted(transcriber.phrases)
        transcript = await offload(MB, functools.partial(align, transcript, text, phrases))
    yield transcript


async def transcribe_whole(
    backend: Backend, request: TranscriptionRequest, audio: Samples | AudioSource
) -> Transcript:
    source = InMemoryAudio(audio) if isinstance(audio, np.ndarray) else audio
    events = transcribe(backend, request, source)
    [transcript] = [event async for event in events if isinstance(event, Transcript)]
    return transcript


async def transcribe_to_text(
    backend: Backend, request: TranscriptionRequest, audio: Samples | AudioSource
) -> str:
    return (await transcribe_whole(backend, request, audio)).text


def _check_needs_no_audio(request: TranscriptionRequest) -> None:
    if request.chunking:
        need, param = "Voice detection", "chunking_strategy"
    elif request.speakers and request.speakers != NO_HINTS:
        need, param = "Counting, naming or separating speakers", "embedding_id"
    elif request.speakers and not request.has_own_labels:
        need, param = "Diarization with this model", "embedding_id"
    else:
        return
    message = f"{need} needs audio, and this embedding was uploaded without any."
    raise InvalidRequestError(message, param=param, code="unsupported_parameter")


async def _with_speech_tracks(transcriber: RecordingTranscriber, recording: Recording) -> Recording:
    if len(recording.tracks) == 1:
        return recording
    hints = transcriber.request.speakers
    by_channel = bool(hints and hints.by_channel)
    read, unread = await choose_tracks(recording, transcriber.backend.vad, by_channel)
    if unread:
        transcriber.notices.append(track_not_read(read, unread))
    return await asyncio.to_thread(recording.with_tracks, read)


async def _passages(
    transcriber: RecordingTranscriber, source: AudioSource | Embeddings
) -> AsyncGenerator[Passage]:
    if isinstance(source, Embeddings):
        _check_needs_no_audio(transcriber.request)
        return _undiarized(transcriber, source)
    hints = transcriber.request.speakers
    if hints and hints.by_channel:
        return diarization.diarize_by_channel(transcriber, hints.names, source)
    if model := await diarization.find_speaker_model(transcriber.backend, transcriber.request):
        return diarization.diarize(transcriber, model, source)
    return _undiarized(transcriber, source)


async def _undiarized(
    transcriber: RecordingTranscriber, source: AudioSource | Embeddings
) -> AsyncGenerator[Passage]:
    labels = UnlinkedLabels()
    async with contextlib.aclosing(transcriber.passages(source)) as passages:
        async for passage, window in passages:
            yield labels.relabel(passage, window)
    transcriber.notices.extend([SPEAKERS_UNLINKED] * labels.spans_windows)


async def open_recording(backend: Backend, file: BinaryIO, filename: str) -> Recording:
    """A recording that is too long is refused before any of it is decoded."""
    max_seconds = backend.settings.max_audio_s
    is_large = file.seek(0, os.SEEK_END) > _LARGE_UPLOAD_BYTES
    file.seek(0)
    async with backend.upload_threads if is_large else contextlib.nullcontext():
        return await asyncio.to_thread(
            Recording, file, filename, salvage=True, max_seconds=max_seconds
        )
