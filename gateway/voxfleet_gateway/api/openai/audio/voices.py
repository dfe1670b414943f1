"""/v1/audio/voices, /v1/audio/voice_consents, and Open WebUI's /v1/audio/models.

A consent is a speaker's recorded permission, and every custom voice must name one.
"""

import asyncio
import io

import numpy as np
from fastapi import APIRouter, Request, Response
from pydantic_core import to_json

from voxfleet_gateway.api.bodies import read_json, read_upload
from voxfleet_gateway.api.openapi import json_body, query_parameters, upload_body
from voxfleet_gateway.api.responses import Resources
from voxfleet_gateway.asr.pipeline import transcribe_to_text
from voxfleet_gateway.asr.request import TranscriptionRequest
from voxfleet_gateway.audio.decoding import read_clip
from voxfleet_gateway.audio.encoding import OUTPUT_RATE
from voxfleet_gateway.audio.samples import Samples, normalise_gain, resample
from voxfleet_gateway.audio.vad import FRAME_SECONDS, Vad, VadOptions
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.schemas import speech as wire
from voxfleet_gateway.schemas.fields import DeletedObject
from voxfleet_gateway.storage.records import Record
from voxfleet_gateway.tts.voices.directory import VoiceDirectory
from voxfleet_shared.aliases import HIGH_QUALITY_TTS
from voxfleet_shared.config import MB
from voxfleet_shared.errors import InvalidRequestError, NotFoundError
from voxfleet_shared.messages import SAMPLE_RATE, Capability

router = APIRouter(prefix="/v1/audio", tags=["voices"])

_SAMPLE = "audio_sample"
_MIN_SAMPLE_S, _MAX_SAMPLE_S = 1, 30
_MIN_SPEECH_S = 0.3
_RECORDING = "recording"
_MAX_RECORDING_MB = 10
_MAX_RECORDING_S = 600


@router.post(
    "/voices",
    summary="Clone a voice from a sample",
    openapi_extra=upload_body(wire.VoiceForm, file=_SAMPLE),
)
async def create_voice(request: Request, resources: Resources) -> wire.CustomVoice:
    backend: Backend = request.state.backend
    needed = "the audio, as a multipart file; a voice cannot be made from a prompt"
    upload = await read_upload(request, resources, _SAMPLE, needed)
    form = wire.VoiceForm.parse(upload.fields)
    if form.name in VoiceDirectory(backend).names():
        message = f"The name {form.name!r} is taken; use another, and map that to it in `voices`."
        raise InvalidRequestError(message, param="name")
    await _find_consent(backend, form.consent, "consent")
    samples = await read_clip(upload.file, upload.filename, _SAMPLE, _MAX_SAMPLE_S, OUTPUT_RATE)
    for_asr = await asyncio.to_thread(_check_sample, backend, samples)
    fields = {
        "name": form.name,
        "consent": form.consent,
        "transcript": form.transcript.strip() or await _transcribe_sample(backend, for_asr),
    }
    store, tensors = backend.records.voices, {"samples": normalise_gain(samples)}
    return _custom_voice(await store.add(Record(store.new_id(), fields, tensors)))


@router.get("/voices", summary="List the voices", response_model=wire.VoiceList)
async def list_voices(request: Request) -> Response:
    backend: Backend = request.state.backend
    directory = VoiceDirectory(backend)
    voices: list[wire.BuiltInVoice | wire.CustomVoice] = [
        *map(_built_in_voice, directory.names()),
        *map(_custom_voice, await backend.records.voices.all()),
    ]
    for model in directory.tts_models():
        for language, names in model.card.voices.items():
            for name in names:
                voices.append(_built_in_voice(name) | {"model": model.name, "language": language})
    # The list has no pages, and FastAPI would validate all of it on the event loop.
    body = to_json(wire.VoiceList(object="list", data=voices, voices=voices))
    return Response(body, media_type="application/json")


@router.delete("/voices/{voice_id}", summary="Delete a custom voice")
async def delete_voice(request: Request, voice_id: str) -> DeletedObject:
    if not await request.state.backend.records.voices.remove(voice_id):
        message = f"There is no custom voice with the id {voice_id[:80]!r}."
        raise NotFoundError(message, param="voice_id", code="voice_not_found")
    return {"id": voice_id, "object": "audio.voice.deleted", "deleted": True}


@router.get("/models", summary="List the text-to-speech models, the best first")
async def list_speech_models(request: Request) -> wire.SpeechModelList:
    backend: Backend = request.state.backend
    best = backend.catalog.preferred_tts(HIGH_QUALITY_TTS[0])
    models = sorted(VoiceDirectory(backend).tts_models(), key=lambda model: model.name != best)
    return {"models": [{"id": model.name} for model in models]}


@router.post(
    "/voice_consents",
    summary="Record a speaker's consent",
    openapi_extra=upload_body(wire.ConsentForm, file=_RECORDING),
)
async def create_consent(request: Request, resources: Resources) -> wire.Consent:
    upload = await read_upload(request, resources, _RECORDING)
    form = wire.ConsentForm.parse(upload.fields)
    content = await asyncio.to_thread(upload.file.read, _MAX_RECORDING_MB * MB + 1)
    if len(content) > _MAX_RECORDING_MB * MB:
        message = f"The recording may be {_MAX_RECORDING_MB} MiB."
        raise InvalidRequestError(message, param=_RECORDING)
    file, reserve = io.BytesIO(content), request.state.hold_audio
    await read_clip(file, upload.filename, _RECORDING, _MAX_RECORDING_S, reserve=reserve)
    store = request.state.backend.records.consents
    tensors = {_RECORDING: np.frombuffer(content, np.uint8)}
    return _consent(await store.add(Record(store.new_id(), form.model_dump(), tensors)))


@router.get(
    "/voice_consents",
    summary="List the consents",
    openapi_extra=query_parameters(wire.ConsentQuery),
)
async def list_consents(request: Request) -> wire.ConsentList:
    backend: Backend = request.state.backend
    query = wire.ConsentQuery.parse(dict(request.query_params))
    records = await backend.records.consents.all()
    if query.after:
        ids = [record.id for record in records]
        if query.after not in ids:
            raise _consent_not_found(query.after, "after")
        records = records[ids.index(query.after) + 1 :]
    data = [*map(_consent, records[: query.limit])]
    return {"object": "list", "data": data, "has_more": len(records) > query.limit}


@router.get("/voice_consents/{consent_id}", summary="Show a consent")
async def retrieve_consent(request: Request, consent_id: str) -> wire.Consent:
    return _consent(await _find_consent(request.state.backend, consent_id, "consent_id"))


@router.post(
    "/voice_consents/{consent_id}",
    summary="Rename a consent",
    openapi_extra=json_body(wire.ConsentName),
)
async def rename_consent(request: Request, consent_id: str) -> wire.Consent:
    backend: Backend = request.state.backend
    name = (await read_json(request, wire.ConsentName.parse)).name
    old = await _find_consent(backend, consent_id, "consent_id")
    renamed = Record(old.id, {**old.fields, "name": name}, old.tensors)
    return _consent(await backend.records.consents.add(renamed))


@router.delete("/voice_consents/{consent_id}", summary="Delete a consent")
async def delete_consent(request: Request, consent_id: str) -> DeletedObject:
    if not await request.state.backend.records.consents.remove(consent_id):
        raise _consent_not_found(consent_id, "consent_id")
    return {"id": consent_id, "object": "audio.voice_consent", "deleted": True}


def _check_sample(backend: Backend, samples: Samples) -> Samples:
    """Returns the sample at the rate that VAD and ASR take."""
    seconds, for_asr = len(samples) / OUTPUT_RATE, resample(samples, OUTPUT_RATE, SAMPLE_RATE)
    if seconds < _MIN_SAMPLE_S:
        cause = f"too short: it lasts {seconds:.2f} s, and needs {_MIN_SAMPLE_S} to {_MAX_SAMPLE_S}"
    else:
        is_speech = Vad(backend.vad).probabilities(for_asr) > VadOptions.threshold
        if is_speech.sum() * FRAME_SECONDS >= _MIN_SPEECH_S:
            return for_asr
        cause = "silent, or has no speech"
    raise InvalidRequestError(f"The sample is {cause}.", param=_SAMPLE, code="invalid_audio")


async def _transcribe_sample(backend: Backend, samples: Samples) -> str:
    """A transcript makes a closer clone, but a fleet with no ASR model can do without."""
    if not (name := backend.catalog.default(Capability.TRANSCRIPTION)):
        return ""
    model = await backend.catalog.resolve(name, Capability.TRANSCRIPTION)
    return await transcribe_to_text(backend, TranscriptionRequest(model), samples)


def _built_in_voice(name: str) -> wire.BuiltInVoice:
    return {"id": name, "object": "audio.voice", "name": name, "type": "built_in"}


def _custom_voice(record: Record) -> wire.CustomVoice:
    return {
        "id": record.id,
        "object": "audio.voice",
        "type": "audio_sample",
        "name": record.fields["name"],
        "consent": record.fields["consent"],
        "transcript": record.fields["transcript"],
        "created_at": int(record.created_at),
    }


async def _find_consent(backend: Backend, consent_id: str, param: str) -> Record:
    if not (record := await backend.records.consents.find(consent_id)):
        raise _consent_not_found(consent_id, param)
    return record


def _consent_not_found(consent_id: str, param: str) -> NotFoundError:
    message = f"There is no consent {consent_id[:80]!r}; create one at /v1/audio/voice_consents."
    return NotFoundError(message, param=param, code="consent_not_found")


def _consent(record: Record) -> wire.Consent:
    return {
        "id": record.id,
        "object": "audio.voice_consent",
        "name": record.fields["name"],
        "language": record.fields["language"],
        "created_at": int(record.created_at),
    }
