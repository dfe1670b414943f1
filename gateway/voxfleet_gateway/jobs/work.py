"""What each kind of job does: the same as its route, at background priority and with a journal."""

import asyncio
import contextlib
import hashlib
import time
from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from voxfleet_gateway.asr.pipeline import open_recording, transcribe
from voxfleet_gateway.asr.request import TranscriptionRequest
from voxfleet_gateway.asr.transcript import Transcript
from voxfleet_gateway.audio.decoding import Decoded, Source
from voxfleet_gateway.audio.embeddings import Embeddings
from voxfleet_gateway.audio.encoding import OUTPUT_RATE, FileEncoder
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.backend.embeddings import check_weights
from voxfleet_gateway.jobs import records
from voxfleet_gateway.jobs.job import SPEECH, TRANSCRIPT, Job
from voxfleet_gateway.jobs.journal import Journal, WindowCheckpoint
from voxfleet_gateway.jobs.records import Header, Kind, Outcome, Remark, Status
from voxfleet_gateway.jobs.store import JobBackend
from voxfleet_gateway.jobs.stored_transcript import to_stored
from voxfleet_gateway.schemas.transcription import TranscriptionForm, TranslationForm
from voxfleet_gateway.tts.pipeline import speak
from voxfleet_gateway.tts.request import (
    ignored_fields,
    nothing_to_say,
    parse_speech,
    speech_request,
)
from voxfleet_gateway.tts.synthesis import ChunkRequest, synthesise_chunk
from voxfleet_gateway.tts.voices.directory import VoiceDirectory
from voxfleet_shared.bus.keys import Stage
from voxfleet_shared.messages import Capability, Priority, Role
from voxfleet_shared.speech import AudioChunk

FORMS = {Kind.TRANSCRIPTION: TranscriptionForm, Kind.TRANSLATION: TranslationForm}

_SOUND = TypeAdapter(AudioChunk)
_FED_CHARACTERS = 256


def has_workers(backend: JobBackend, header: Header) -> bool:
    card = backend.catalog.card(header.model)
    if not card or Capability(header.kind) not in card.capabilities:
        return False
    if header.embedded_for:
        return bool(backend.registry.ready(Stage(header.model, Role.DECODER)))
    return all(_is_served(backend, name) for name in (header.model, *header.other_models))


def _is_served(backend: JobBackend, model: str) -> bool:
    card = backend.catalog.card(model)
    return card is not None and all(
        backend.registry.ready(Stage(model, role)) for role in card.roles
    )


async def perform(backend: JobBackend, job: Job, journal: Journal, draft: Path) -> Outcome:
    """Write the job's result into `draft`."""
    work = _speak if job.header.kind is Kind.SPEECH else _transcribe
    return await work(backend, job, journal, draft)


async def _transcribe(backend: JobBackend, job: Job, journal: Journal, draft: Path) -> Outcome:
    form = FORMS[job.header.kind].parse(await asyncio.to_thread(job.fields))
    model = await backend.catalog.resolve(
        job.header.model, form.capability, not job.header.embedded_for
    )
    request = TranscriptionRequest.of(form, model)
    for name in job.header.other_models:  # A gateway that has just started may know no default.
        speaker_model = await backend.catalog.resolve(name, Capability.SPEAKER_EMBEDDING)
        request = replace(request, speaker_model=speaker_model)
    with job.open_input() as file:
        recording: Source | Embeddings
        if not form.stored_clip:
            recording = await open_recording(backend, file, job.header.name)
        elif not job.header.embedded_for:
            recording = Decoded(await asyncio.to_thread(np.load, file))
        else:
            check_weights(form.stored_clip, job.header.embedded_for, model, "embedding_id")
            rows = await asyncio.to_thread(np.load, file)
            recording = Embeddings(form.stored_clip, rows, model.card.tokens_per_second)
        request = replace(
            request,
            decoding=request.decoding.model_copy(update={"with_words": True}),  # For any format.
            priority=Priority.BACKGROUND,
            memory=WindowCheckpoint(journal, recording.stated_seconds),
        )
        async with contextlib.aclosing(transcribe(backend, request, recording)) as events:
            [transcript] = [event async for event in events if isinstance(event, Transcript)]
    stored = await asyncio.to_thread(lambda: records.encoded(to_stored(transcript)))
    await asyncio.to_thread((draft / TRANSCRIPT).write_bytes, stored)
    return Outcome(
        status=Status.COMPLETED,
        finished_at=time.time(),
        duration=transcript.seconds,
        speakers=tuple(transcript.speakers),
        warnings=tuple(Remark(code=each.code, message=each.message) for each in transcript.notices),
    )


async def _speak(backend: JobBackend, job: Job, journal: Journal, draft: Path) -> Outcome:
    await asyncio.to_thread(backend.jobs.check_room_to_finish, job)
    fields = parse_speech(await asyncio.to_thread(job.fields))
    cast = await VoiceDirectory(backend).select(fields.model, fields.voice, fields.language)
    reading = _Reading(fields.input, journal)
    request = replace(
        speech_request(fields, cast, backend.settings.lexicon),
        seed=_seed_of(job) if fields.seed is None else fields.seed,
        live=False,
        priority=Priority.BACKGROUND,
        synthesiser=reading.synthesise_chunk,
    )
    samples = 0
    with (draft / SPEECH).open("wb") as file:
        writer = FileEncoder(fields.response_format, file)
        async with contextlib.aclosing(speak(backend, request, reading.texts())) as blocks:
            async for block in blocks:
                await asyncio.to_thread(backend.volume.check_room)  # The estimate may be low.
                await asyncio.to_thread(writer.write, block)
                samples += len(block)
        writer.close()
    if not samples:
        raise nothing_to_say()
    notices = [
        (f"{name}_ignored", f"'{name}' has no effect.") for name in ignored_fields(fields, cast)
    ]
    notices += [(each.code, each.message) for each in cast.notices]
    return Outcome(
        status=Status.COMPLETED,
        finished_at=time.time(),
        duration=samples / OUTPUT_RATE,
        speech_bytes=(draft / SPEECH).stat().st_size,
        warnings=tuple(Remark(code=code, message=message) for code, message in notices),
    )


def _seed_of(job: Job) -> int:
    """The same on resuming, when it tells the lines apart."""
    digest = hashlib.sha256(f"{job.id} {job.header.created_at}".encode()).digest()
    return int.from_bytes(digest[:7])


class _Reading:
    """Keeps the sound of each line, and follows how much of the text that makes."""

    def __init__(self, text: str, journal: Journal) -> None:
        self._text = text
        self._journal = journal
        self._fed = self._spoken = 0

    async def texts(self) -> AsyncIterator[str]:
        for at in range(0, len(self._text), _FED_CHARACTERS):
            self._fed = at + _FED_CHARACTERS
            yield self._text[at : self._fed]

    def synthesise_chunk(self, backend: Backend, line: ChunkRequest) -> AsyncGenerator[AudioChunk]:
        def finished() -> float:
            # A line can be longer than it was written, with its numbers in words.
            self._spoken = min(self._spoken + len(line.text) + 1, self._fed)
            return self._spoken / len(self._text)

        question = f"{line.voice.model.card.weights} {line.voice.name} {line.seed} {line.text}"
        return self._journal.answer(
            question, _SOUND, lambda: synthesise_chunk(backend, line), finished
        )
