"""Runs a job through its route's pipeline, at background priority and with a journal."""

import asyncio
import contextlib
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from voxfleet_gateway.asr.pipeline import open_recording, transcribe
from voxfleet_gateway.asr.request import TranscriptionRequest
from voxfleet_gateway.asr.transcript import Transcript
from voxfleet_gateway.audio.decoding import AudioSource, InMemoryAudio
from voxfleet_gateway.audio.embeddings import Embeddings
from voxfleet_gateway.backend.embeddings import check_weights
from voxfleet_gateway.jobs import records
from voxfleet_gateway.jobs.job import TRANSCRIPT, Job
from voxfleet_gateway.jobs.journal import Journal, WindowCheckpoint
from voxfleet_gateway.jobs.records import JobHeader, JobKind, JobOutcome, JobStatus, StoredMessage
from voxfleet_gateway.jobs.speech import (
    run_speech_job,
)
from voxfleet_gateway.jobs.store import JobBackend
from voxfleet_gateway.jobs.stored_transcript import to_stored
from voxfleet_gateway.schemas.transcription import TranscriptionForm, TranslationForm
from voxfleet_shared.bus.keys import ModelStage
from voxfleet_shared.messages import Capability, Priority, Role

FORMS = {JobKind.TRANSCRIPTION: TranscriptionForm, JobKind.TRANSLATION: TranslationForm}


def has_workers(backend: JobBackend, header: JobHeader) -> bool:
    card = backend.catalog.card(header.model)
    if not card or Capability(header.kind) not in card.capabilities:
        return False
    if header.embedded_for:
        return bool(backend.registry.ready(ModelStage(header.model, Role.DECODER)))
    return all(_is_served(backend, name) for name in (header.model, *header.other_models))


def _is_served(backend: JobBackend, model: str) -> bool:
    card = backend.catalog.card(model)
    return card is not None and all(
        backend.registry.ready(ModelStage(model, role)) for role in card.roles
    )


async def run_job(backend: JobBackend, job: Job, journal: Journal, temp: Path) -> JobOutcome:
    """Write the job's result into `temp`."""
    work = run_speech_job if job.header.kind is JobKind.SPEECH else _run_transcription_job
    return await work(backend, job, journal, temp)


async def _run_transcription_job(
    backend: JobBackend, job: Job, journal: Journal, temp: Path
) -> JobOutcome:
    form = FORMS[job.header.kind].parse(await asyncio.to_thread(job.fields))
    model = await backend.catalog.resolve(
        job.header.model, form.capability, not job.header.embedded_for
    )
    request = TranscriptionRequest.from_form(form, model)
    for name in job.header.other_models:  # A gateway that has just started may know no default.
        speaker_model = await backend.catalog.resolve(name, Capability.SPEAKER_EMBEDDING)
        request = replace(request, speaker_model=speaker_model)
    with job.open_input() as file:
        recording: AudioSource | Embeddings
        if not form.stored_clip:
            recording = await open_recording(backend, file, job.header.name)
        elif not job.header.embedded_for:
            recording = InMemoryAudio(await asyncio.to_thread(np.load, file))
        else:
            check_weights(form.stored_clip, job.header.embedded_for, model, "embedding_id")
            rows = await asyncio.to_thread(np.load, file)
            recording = Embeddings(form.stored_clip, rows, model.card.tokens_per_second)
        request = replace(
            request,
            decoding=request.decoding.model_copy(update={"with_words": True}),  # For any format.
            priority=Priority.BACKGROUND,
            checkpoint=WindowCheckpoint(journal, recording.stated_seconds),
        )
        async with contextlib.aclosing(transcribe(backend, request, recording)) as events:
            [transcript] = [event async for event in events if isinstance(event, Transcript)]
    stored = await asyncio.to_thread(lambda: records.to_json(to_stored(transcript)))
    await asyncio.to_thread((temp / TRANSCRIPT).write_bytes, stored)
    return JobOutcome(
        status=JobStatus.COMPLETED,
        finished_at=time.time(),
        duration=transcript.seconds,
        speakers=tuple(transcript.speakers),
        warnings=tuple(
            StoredMessage(code=each.code, message=each.message) for each in transcript.notices
        ),
    )
