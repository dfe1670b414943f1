"""The speakers that a key has asked to remember: enrolling them, and loading their voiceprints.

A record made from audio keeps that speech, so that another speaker model can embed it again.
"""

import asyncio
import contextlib
from dataclasses import dataclass, field

import numpy as np
from cachetools import LRUCache
from pydantic import ValidationError

from voxfleet_gateway.asr.checkpoint import NO_CHECKPOINT
from voxfleet_gateway.asr.diarization.embeddings import SpeakerEmbedder, extract_speech
from voxfleet_gateway.asr.voiceprint import Voiceprint
from voxfleet_gateway.audio.samples import Samples, normalise_gain
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.storage.records import Record
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.messages import SAMPLE_RATE, Priority

_MIN_SPEECH_S, _MAX_SPEECH_S = 2, 30
_FULL_SCALE = 2**15 - 1
_REEMBEDDED = LRUCache[tuple[str, str], Voiceprint](2000)
"""By record and weights. Writing one back could restore a record that was deleted meanwhile."""


@dataclass(frozen=True)
class RememberedSpeakers:
    voiceprints: list[tuple[str, Voiceprint]] = field(default_factory=list)
    """A name may have several."""
    unusable: list[str] = field(default_factory=list)
    """The names that have none for this speaker model."""


async def remember_audio(backend: Backend, name: str, samples: Samples) -> Record:
    speech = await asyncio.to_thread(extract_speech, backend.vad, samples)
    _check_length(len(speech) / SAMPLE_RATE, "file")
    if not (model := await backend.catalog.speaker_model(is_needed=True)):
        message = "Remembering a speaker needs a speaker model, and none is set up."
        raise InvalidRequestError(message, code="unsupported_model")
    speech = normalise_gain(speech[: _MAX_SPEECH_S * SAMPLE_RATE])
    embedder = SpeakerEmbedder(backend, model, Priority.REQUEST, NO_CHECKPOINT)
    voiceprint = embedder.voiceprint(await embedder.enrol(speech))
    pcm = (speech.clip(-1, 1) * _FULL_SCALE).astype(np.int16)
    return await _store(backend, name, voiceprint, samples=pcm)


async def remember_voiceprint(backend: Backend, name: str, voiceprint: Voiceprint) -> Record:
    _check_length(voiceprint.seconds, "label")
    return await _store(backend, name, voiceprint)


async def load_remembered(embedder: SpeakerEmbedder) -> RememberedSpeakers:
    """The key's voiceprints for the embedder's model."""
    records = await embedder.backend.records.speakers.all()
    stored = await asyncio.to_thread(lambda: [*map(_stored_voiceprint, records)])
    found = []
    for record, voiceprint in zip(records, stored, strict=True):
        if not voiceprint or voiceprint.weights != embedder.weights:
            voiceprint = await _embed_again(embedder, record.id)
        if voiceprint:
            found.append((record.fields.get("name", ""), voiceprint))
    names = {record.fields.get("name", "") for record in records}
    return RememberedSpeakers(found, sorted(names.difference(name for name, _ in found)))


def _check_length(seconds: float, param: str) -> None:
    if seconds < _MIN_SPEECH_S:
        message = f"A voiceprint needs {_MIN_SPEECH_S} s of speech, and this has {seconds:.1f} s."
        raise InvalidRequestError(message, param=param, code="invalid_audio")


async def _store(
    backend: Backend, name: str, voiceprint: Voiceprint, **tensors: np.ndarray
) -> Record:
    store, fields = backend.records.speakers, {"voiceprint": voiceprint.model_dump_json()}
    return await store.add(Record(store.new_id(), fields | {"name": name}, tensors))


def _stored_voiceprint(record: Record) -> Voiceprint | None:
    with contextlib.suppress(ValidationError):
        return Voiceprint.model_validate_json(record.fields.get("voiceprint", ""))
    return None


async def _embed_again(embedder: SpeakerEmbedder, record_id: str) -> Voiceprint | None:
    if voiceprint := _REEMBEDDED.get(key := (record_id, embedder.weights)):
        return voiceprint
    record = await embedder.backend.records.speakers.find(record_id)
    if not record or "samples" not in record.tensors:
        return None
    speech = (record.tensors["samples"] / _FULL_SCALE).astype(np.float32)
    _REEMBEDDED[key] = voiceprint = embedder.voiceprint(await embedder.enrol(speech))
    return voiceprint
