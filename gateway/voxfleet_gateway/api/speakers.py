"""/v1/speakers: the people whom a key has asked to remember, and whom `identify=true` names."""

import asyncio

from fastapi import APIRouter, Request

from voxfleet_gateway.api.bodies import read_upload
from voxfleet_gateway.api.openapi import upload_body
from voxfleet_gateway.api.responses import Resources
from voxfleet_gateway.asr.diarization.remembered import remember_audio, remember_voiceprint
from voxfleet_gateway.audio.decoding import read_clip
from voxfleet_gateway.jobs.store import JobBackend
from voxfleet_gateway.jobs.voiceprints import load_voiceprint
from voxfleet_gateway.schemas.fields import DeletedObject
from voxfleet_gateway.schemas.speakers import SpeakerForm, SpeakerList, SpeakerObject
from voxfleet_gateway.storage.records import Record
from voxfleet_shared.errors import NotFoundError

router = APIRouter(prefix="/v1/speakers", tags=["speakers"])

_MAX_CLIP_S = 600


@router.post(
    "",
    summary="Remember a speaker, from a recording or from a job's label",
    openapi_extra=upload_body(SpeakerForm, instead="job"),
)
async def create_speaker(request: Request, resources: Resources) -> SpeakerObject:
    backend: JobBackend = request.state.backend
    needed = "a recording of the speaker alone; or send job and label"
    upload = await read_upload(request, resources, needed=needed, or_id="job")
    form = SpeakerForm.parse(upload.fields)
    if form.job and form.label:
        voiceprint = await asyncio.to_thread(load_voiceprint, backend.jobs, form.job, form.label)
        return _speaker(await remember_voiceprint(backend, form.name, voiceprint))
    reserve = request.state.hold_audio
    samples = await read_clip(upload.file, upload.filename, "file", _MAX_CLIP_S, reserve=reserve)
    return _speaker(await remember_audio(backend, form.name, samples))


@router.get("", summary="List the remembered speakers, the newest first")
async def list_speakers(request: Request) -> SpeakerList:
    records = await request.state.backend.records.speakers.all()
    return {"object": "list", "data": [*map(_speaker, records)]}


@router.delete("/{speaker_id}", summary="Forget a speaker")
async def delete_speaker(request: Request, speaker_id: str) -> DeletedObject:
    if not await request.state.backend.records.speakers.remove(speaker_id):
        message = f"There is no speaker with the id {speaker_id[:80]!r}."
        raise NotFoundError(message, param="speaker_id", code="speaker_not_found")
    return {"id": speaker_id, "object": "speaker.deleted", "deleted": True}


def _speaker(record: Record) -> SpeakerObject:
    return {
        "id": record.id,
        "object": "speaker",
        "name": record.fields.get("name", ""),
        "created_at": int(record.created_at),
    }
