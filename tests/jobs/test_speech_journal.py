"""Which text chunks a resumed speech job may take from its journal."""

from dataclasses import replace

import numpy as np

from tests.support.stubs import worker_status
from voxfleet_gateway.catalog import ServedModel
from voxfleet_gateway.jobs import speech
from voxfleet_gateway.jobs.job import ProgressMeter
from voxfleet_gateway.jobs.journal import Journal
from voxfleet_gateway.jobs.records import JobProgress
from voxfleet_gateway.tts.synthesis import ChunkRequest
from voxfleet_gateway.tts.voices.voice import ReferenceAudio, Voice
from voxfleet_shared.messages import Priority
from voxfleet_shared.speech import AudioChunk, Pronunciation, TimedSpan


async def test_only_a_chunk_that_would_sound_the_same_is_replayed(tmp_path, monkeypatch):
    voice = Voice("anna", ServedModel("model", worker_status().card), ("en",))
    plain = ChunkRequest("Read.", voice, "", 1, True, False, Priority.BACKGROUND)
    references = (ReferenceAudio(np.full(9, level, np.float32), "") for level in (0, 1))
    chunks = [
        plain,
        replace(plain, speed=0.5),
        replace(plain, pronunciations=(Pronunciation(start=0, end=4, ipa="ɹɛd"),)),
        replace(plain, instructions="Whisper."),
        *(replace(plain, voice=replace(voice, reference=each)) for each in references),
    ]
    words = (TimedSpan(start=0, end=5, start_s=0, end_s=0.5),)
    parts = [AudioChunk(pcm=b"ab", rate=2, words=words), AudioChunk(pcm=b"cd", rate=2)]
    made = []

    async def synthesise(backend, chunk):
        made.append(chunk)
        for part in parts:
            yield part

    monkeypatch.setattr(speech, "synthesise_chunk", synthesise)
    synthesiser = speech._JournaledSynthesiser(Journal(tmp_path, ProgressMeter(JobProgress())))
    for chunk in chunks * 2:
        assert [part async for part in synthesiser.synthesise_chunk(None, chunk)] == parts
    assert made == chunks
