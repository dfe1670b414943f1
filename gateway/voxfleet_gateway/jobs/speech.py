"""Speech jobs: estimating their disk space, running them, and checking the stored audio."""

import asyncio
import contextlib
import functools
import hashlib
import json
import os
import time
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import av
import regex
from pydantic import TypeAdapter

from voxfleet_gateway.audio.encoding import (
    OUTPUT_RATE,
    FileEncoder,
    bytes_per_second,
    encoder_delay_s,
)
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.backend.embeddings import hash_audio
from voxfleet_gateway.jobs.job import SPEECH, WORDS, Job
from voxfleet_gateway.jobs.journal import Journal
from voxfleet_gateway.jobs.records import JobMessage, JobOutcome, JobStatus, to_json
from voxfleet_gateway.jobs.store import JobBackend
from voxfleet_gateway.jobs.stored_words import store_words
from voxfleet_gateway.schemas.speech import SpeechFields
from voxfleet_gateway.tts import pipeline
from voxfleet_gateway.tts.frontend.chunker import TextChunk, TextChunker
from voxfleet_gateway.tts.frontend.splitting import width_of
from voxfleet_gateway.tts.replies import delayed, speech_notices
from voxfleet_gateway.tts.synthesis import ChunkRequest, synthesise_chunk
from voxfleet_gateway.tts.words import ChunkWords
from voxfleet_shared.errors import DamagedJobError
from voxfleet_shared.formats import AudioFormat
from voxfleet_shared.messages import Priority
from voxfleet_shared.speech import AudioChunk

_WIDTH_PER_SECOND = 14
"""The speaking rate of a slow voice."""
_EXTRA_WIDTHS = (
    (regex.compile(r"\p{N}"), 7),
    (regex.compile(r"[\p{S}%‰&@#/§]"), 10),
    (regex.compile(r"(?<=\p{Lu})\p{Lu}|\b\p{Lu}(?!\p{Ll})"), 4),
    (regex.compile(r"[\p{Terminal_Punctuation}…—]"), 8),
    (regex.compile(r"[\u0590-\u0dff]"), 1),
)
"""What a digit, a sign and a capital gain when they are spelled out, the gap after a mark, and the
vowels that Hebrew, Arabic and Indic scripts leave unwritten."""
_JOURNAL_BYTES_PER_SECOND = bytes_per_second(AudioFormat.PCM) * 4 / 3
"""The journal has each text chunk's samples in base64, before any time-stretching."""
_AUDIO_CHUNK = TypeAdapter(AudioChunk)
_HEADER_BYTES = {AudioFormat.PCM: 0, AudioFormat.WAV: 44}
_ROUNDING_S = 0.001


def estimate_disk_bytes(fields: SpeechFields, lexicon: Mapping[str, str] = {}) -> int:
    """Overestimate the disk space of the journal and the audio file, which coexist at the end.

    `lexicon` is the fleet's. This reads the whole text, so use it off the event loop.
    """
    # In an undetermined language, numbers and signs stay as written, and count as long readings.
    chunker = TextChunker(lambda *_: "und", fields.normalize, {**lexicon, **fields.lexicon})
    widths, paused_s = Counter[float](), 0.0
    for item in [*chunker.feed(fields.input), *chunker.finish()]:
        if isinstance(item, TextChunk):
            widths[fields.speed * item.rate] += _spoken_width(item.text)
        else:
            paused_s += item.seconds / (fields.speed if item.is_structural else 1)
    spoken_s = sum(width / speed for speed, width in widths.items()) / _WIDTH_PER_SECOND
    # A model may itself speak slowly, and may leave speeding up to the gateway.
    journal_s = sum(width / min(speed, 1) for speed, width in widths.items()) / _WIDTH_PER_SECOND
    output = (spoken_s + paused_s) * bytes_per_second(fields.response_format)
    return round(journal_s * _JOURNAL_BYTES_PER_SECOND + output)


def _spoken_width(text: str) -> int:
    extra = sum(len(pattern.findall(text)) * width for pattern, width in _EXTRA_WIDTHS)
    return width_of(f"{text} ") + extra


async def run_speech_job(backend: JobBackend, job: Job, journal: Journal, temp: Path) -> JobOutcome:
    await asyncio.to_thread(backend.jobs.check_space_to_finish, job)
    fields = await asyncio.to_thread(lambda: pipeline.parse_speech(job.fields()))
    synthesiser = _JournaledSynthesiser(journal)
    request = replace(
        await pipeline.prepare_speech(backend, fields),
        seed=_default_seed(job) if fields.seed is None else fields.seed,
        live=False,
        priority=Priority.BACKGROUND,
        synthesiser=synthesiser.synthesise_chunk,
    )

    async def text() -> AsyncIterator[str]:
        yield fields.input

    samples, chunks = 0, []
    delay_s = encoder_delay_s(fields.response_format, is_stream=False)
    with (temp / SPEECH).open("wb") as file:
        writer = FileEncoder(fields.response_format, file)
        steps = pipeline.speak_with_chunks(backend, request, text())
        async with contextlib.aclosing(steps):
            async for step in steps:
                if isinstance(step, TextChunk):
                    synthesiser.progress = step.end / len(fields.input)
                elif isinstance(step, ChunkWords):
                    chunks.append(delayed(step.words, delay_s))
                else:
                    # The estimate may be low.
                    await asyncio.to_thread(backend.volume.check_free_space)
                    await asyncio.to_thread(writer.write, step)
                    samples += len(step)
        writer.close()
    if not samples:
        raise pipeline.empty_input_error()

    def write_words() -> None:
        words = store_words(fields.input, chunks, fields.normalize, not request.times_words)
        (temp / WORDS).write_bytes(to_json(words))

    await asyncio.to_thread(write_words)
    notices = speech_notices(fields, request, has_words=True)
    return JobOutcome(
        status=JobStatus.COMPLETED,
        finished_at=time.time(),
        duration=samples / OUTPUT_RATE,
        speech_bytes=(temp / SPEECH).stat().st_size,
        has_words=True,
        warnings=tuple(JobMessage(code=each.code, message=each.message) for each in notices),
    )


def _default_seed(job: Job) -> int:
    """Stable across resumes, because the seed is part of each text chunk's journal key."""
    digest = hashlib.sha256(f"{job.id} {job.header.created_at}".encode()).digest()
    return int.from_bytes(digest[:7])


@dataclass
class _JournaledSynthesiser:
    """Journals the audio and word times of each text chunk, and then reports `progress`."""

    journal: Journal
    progress: float = 0

    async def synthesise_chunk(
        self, backend: Backend, chunk: ChunkRequest
    ) -> AsyncGenerator[AudioChunk]:
        voice, reference = chunk.voice, chunk.voice.reference
        # A cloned voice's name may have passed to another recording since the job began.
        cloned = reference and await hash_audio(reference.transcript, reference.samples)
        pronunciations = [(each.start, each.end, each.ipa) for each in chunk.pronunciations]
        speaker = [voice.model.card.weights, voice.name, cloned, chunk.instructions]
        key = json.dumps([*speaker, chunk.seed, chunk.speed, chunk.text, pronunciations])
        parts = self.journal.cached(
            key, _AUDIO_CHUNK, lambda: synthesise_chunk(backend, chunk), lambda: self.progress
        )
        async with contextlib.aclosing(parts):
            async for part in parts:
                yield part


def check_speech_file(job: Job, outcome: JobOutcome, format: AudioFormat) -> os.stat_result:
    path = job.result / SPEECH
    if not path.is_file():
        raise DamagedJobError("The job's speech is missing.")
    status = path.stat()
    if outcome.speech_bytes is not None:
        is_whole = status.st_size == outcome.speech_bytes
    elif job.header.work_bytes and outcome.duration:  # Every job that a gateway made has both.
        seconds = _seconds_in(path, format, status.st_size, status.st_mtime_ns)
        is_whole = seconds >= outcome.duration - _ROUNDING_S
    else:
        is_whole = status.st_size > 0
    if not is_whole:
        raise DamagedJobError("The job's speech is incomplete.")
    return status


@functools.lru_cache(maxsize=1024)
def _seconds_in(path: Path, format: AudioFormat, size: int, modified_ns: int) -> float:
    """Measure the duration from packets, since a truncated file's header states the full length."""
    if format in _HEADER_BYTES:
        return (size - _HEADER_BYTES[format]) / bytes_per_second(format)
    try:
        with av.open(str(path)) as container:
            stream = container.streams.audio[0]
            ticks = sum(packet.duration or 0 for packet in container.demux(stream))
            return float(ticks * (stream.time_base or 0))
    except (av.FFmpegError, IndexError):
        return 0
