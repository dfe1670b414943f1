"""Voices: /v1/audio/voices, and the list of models that Open WebUI asks for beside it."""

import asyncio
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request
from pydantic import Field

from voxfleet_gateway.api.bodies import read_upload
from voxfleet_gateway.api.openai.audio.consents import Label, find_consent
from voxfleet_gateway.api.responses import Resources
from voxfleet_gateway.asr.pipeline import text_of
from voxfleet_gateway.asr.request import TranscriptionRequest
from voxfleet_gateway.audio.clips import read_clip
from voxfleet_gateway.audio.encoding import OUTPUT_RATE, resample
from voxfleet_gateway.audio.levels import Samples, levelled
from voxfleet_gateway.audio.vad import FRAME_SECONDS, Vad
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.schemas.fields import Fields, Name, explaining
from voxfleet_gateway.storage.records import Record
from voxfleet_gateway.tts.voices.directory import VoiceDirectory
from voxfleet_shared.errors import InvalidRequestError, NotFoundError
from voxfleet_shared.messages import SAMPLE_RATE, Capability

router = APIRouter(prefix="/v1/audio", tags=["voices"])

_SAMPLE = "audio_sample"
_SHORTEST_S, _LONGEST_S = 1, 30
_LEAST_SPEECH_S = 0.3

Json = dict[str, Any]


class VoiceForm(Fields):
    name: Label
    consent: Name
    type: Literal["audio_sample"] = "audio_sample"
    transcript: Annotated[str, Field(max_length=2000)] = ""


@router.post("/voices")
async def create_voice(request: Request, resources: Resources) -> Json:
    backend: Backend = request.state.backend
    needed = "the audio, as a multipart file; a voice cannot be made from a prompt"
    upload = await resources.enter_async_context(read_upload(request, _SAMPLE, needed))
    with explaining(VoiceForm):
        form = VoiceForm.model_validate(upload.fields)
    if form.name in VoiceDirectory(backend).names():
        message = f"The name {form.name!r} is taken; use another, and map that to it in `voices`."
        raise InvalidRequestError(message, param="name")
    await find_consent(backend, form.consent, "consent")
    samples = await read_clip(upload.file, upload.filename, _SAMPLE, _LONGEST_S, OUTPUT_RATE)
    heard = await asyncio.to_thread(_checked, backend, samples)
    fields = {
        "name": form.name,
        "consent": form.consent,
        "transcript": form.transcript.strip() or await _transcript(backend, heard),
    }
    shelf = backend.records.voices
    return _custom(await shelf.add(Record(shelf.new_id(), fields, {"samples": levelled(samples)})))


@router.get("/voices")
async def list_voices(request: Request) -> Json:
    backend: Backend = request.state.backend
    directory = VoiceDirectory(backend)
    voices = [
        *(_built_in(name) for name in directory.names()),
        *map(_custom, await backend.records.voices.all()),
        *(
            _built_in(name) | {"model": model.name, "language": language}
            for model in directory.speakers()
            for language, names in model.card.voices.items()
            for name in names
        ),
    ]
    # The first is OpenAI's way with lists, and the second is where Open WebUI looks.
    return {"object": "list", "data": voices, "voices": voices}


@router.delete("/voices/{voice_id}")
async def delete_voice(request: Request, voice_id: str) -> Json:
    if not await request.state.backend.records.voices.remove(voice_id):
        message = f"There is no custom voice with the id {voice_id[:80]!r}."
        raise NotFoundError(message, param="voice_id", code="voice_not_found")
    return {"id": voice_id, "object": "audio.voice.deleted", "deleted": True}


@router.get("/models")
async def list_speech_models(request: Request) -> Json:
    return {
        "models": [{"id": each.name} for each in VoiceDirectory(request.state.backend).speakers()]
    }


def _checked(backend: Backend, samples: Samples) -> Samples:
    """Returns the sample at the rate for hearing."""
    seconds = len(samples) / OUTPUT_RATE
    heard = resample(samples, OUTPUT_RATE, SAMPLE_RATE)
    if seconds < _SHORTEST_S:
        fault = f"too short: it lasts {seconds:.2f} s, and needs {_SHORTEST_S} to {_LONGEST_S}"
    elif (Vad(backend.vad).probabilities(heard) > 0.5).sum() * FRAME_SECONDS < _LEAST_SPEECH_S:
        fault = "silent, or has no speech"
    else:
        return heard
    raise InvalidRequestError(f"The sample is {fault}.", param=_SAMPLE, code="invalid_audio")


async def _transcript(backend: Backend, samples: Samples) -> str:
    """A voice is cloned more closely with one, but it can do without."""
    if not (name := backend.catalog.default(Capability.TRANSCRIPTION)):
        return ""
    model = await backend.catalog.resolve(name, Capability.TRANSCRIPTION)
    return await text_of(backend, TranscriptionRequest(model), samples)


def _built_in(name: str) -> Json:
    return {"id": name, "object": "audio.voice", "name": name, "type": "built_in"}


def _custom(record: Record) -> Json:
    shown = {name: record.fields[name] for name in ("name", "consent", "transcript")}
    head = {"id": record.id, "object": "audio.voice", "type": "audio_sample"}
    return head | shown | {"created_at": int(record.created_at)}
