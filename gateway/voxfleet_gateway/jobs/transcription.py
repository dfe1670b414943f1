"""Jobs that take a recording: the ASR pipeline at background priority, with a journal."""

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
from voxfleet_gateway.jobs.records import JobKind, JobMessage, JobOutcome, JobStatus
from voxfleet_gateway.jobs.store import JobBackend
from voxfleet_gateway.jobs.stored_transcript import to_stored
from voxfleet_gateway.jobs.voiceprints import save_voiceprints
from voxfleet_gateway.schemas.alignment import AlignmentForm
from voxfleet_gateway.schemas.transcription import TranscriptionForm, TranslationForm
from voxfleet_shared.messages import Capability, Priority

FORMS: dict[JobKind, type[TranslationForm]] = {
    JobKind.TRANSCRIPTION: TranscriptionForm,
    JobKind.TRANSLATION: TranslationForm,
    JobKind.ALIGNMENT: AlignmentForm,
}


async def run_transcription_job(
    backend: JobBackend, job: Job, journal: Journal, temp: Path
) -> JobOutcome:
    header, form = job.header, FORMS[job.header.kind].parse(await asyncio.to_thread(job.fields))
    model = await backend.catalog.resolve(header.model, form.capability, not header.embedded_for)
    request = TranscriptionRequest.from_form(form, model)
    for name in header.other_models:  # A gateway that has just started may know no default.
        if not ((card := backend.catalog.last_card(name)) and card.can_be_fallback):
            speaker_model = await backend.catalog.resolve(name, Capability.SPEAKER_EMBEDDING)
            request = replace(request, speaker_model=speaker_model)
    with job.open_input() as file:
        recording: AudioSource | Embeddings
        if not form.stored_clip:
            recording = await open_recording(backend, file, header.name)
        elif not header.embedded_for:
            recording = InMemoryAudio(await asyncio.to_thread(np.load, file))
        else:
            check_weights(form.stored_clip, header.embedded_for, model, "embedding_id")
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
    await asyncio.to_thread(save_voiceprints, temp, transcript.voiceprints)
    return JobOutcome(
        status=JobStatus.COMPLETED,
        finished_at=time.time(),
        duration=transcript.seconds,
        speakers=tuple(transcript.speakers),
        warnings=tuple(JobMessage(code=it.code, message=it.message) for it in transcript.notices),
    )
