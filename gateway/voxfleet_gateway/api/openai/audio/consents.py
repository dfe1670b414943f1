"""/v1/audio/voice_consents: a speaker's recorded permission, which a custom voice must name."""

import asyncio
import io
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Request
from pydantic import Field

from voxfleet_gateway.api.bodies import read_json, read_upload
from voxfleet_gateway.api.responses import Resources
from voxfleet_gateway.audio.clips import read_clip
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.schemas.fields import Fields, Name, explaining
from voxfleet_gateway.storage.records import Record
from voxfleet_shared.errors import InvalidRequestError, NotFoundError

router = APIRouter(prefix="/v1/audio/voice_consents", tags=["voices"])

_RECORDING = "recording"
_MOST_BYTES = 10 << 20
_LONGEST_S = 600

Json = dict[str, Any]
Label = Annotated[str, Field(max_length=200, pattern=r"\S")]


class ConsentName(Fields):
    name: Label


class ConsentForm(ConsentName):
    language: Annotated[str, Field(max_length=35, pattern=r"^[A-Za-z]{2,8}([-_][A-Za-z0-9]+)*$")]


class ConsentPage(Fields):
    after: Name = ""
    limit: Annotated[int, Field(ge=1, le=100)] = 20


@router.post("")
async def create_consent(request: Request, resources: Resources) -> Json:
    upload = await resources.enter_async_context(read_upload(request, _RECORDING))
    with explaining(ConsentForm):
        form = ConsentForm.model_validate(upload.fields)
    if len(content := await asyncio.to_thread(upload.file.read, _MOST_BYTES + 1)) > _MOST_BYTES:
        raise InvalidRequestError(
            f"The recording may be {_MOST_BYTES >> 20} MiB.", param=_RECORDING
        )
    hold = request.state.hold_audio
    await read_clip(io.BytesIO(content), upload.filename, _RECORDING, _LONGEST_S, hold=hold)
    shelf = request.state.backend.records.consents
    tensors = {_RECORDING: np.frombuffer(content, np.uint8)}
    return _shown(await shelf.add(Record(shelf.new_id(), form.model_dump(), tensors)))


@router.get("")
async def list_consents(request: Request) -> Json:
    backend: Backend = request.state.backend
    with explaining(ConsentPage):
        page = ConsentPage.model_validate(dict(request.query_params))
    records = await backend.records.consents.all()
    if page.after:
        ids = [record.id for record in records]
        if page.after not in ids:
            raise _unknown(page.after, "after")
        records = records[ids.index(page.after) + 1 :]
    data = [*map(_shown, records[: page.limit])]
    return {"object": "list", "data": data, "has_more": len(records) > page.limit}


@router.get("/{consent_id}")
async def retrieve_consent(request: Request, consent_id: str) -> Json:
    return _shown(await find_consent(request.state.backend, consent_id, "consent_id"))


@router.post("/{consent_id}")
async def rename_consent(request: Request, consent_id: str) -> Json:
    backend: Backend = request.state.backend
    with explaining(ConsentName):
        name = (await read_json(request, ConsentName.model_validate)).name
    old = await find_consent(backend, consent_id, "consent_id")
    renamed = Record(old.id, {**old.fields, "name": name}, old.tensors)
    return _shown(await backend.records.consents.add(renamed))


@router.delete("/{consent_id}")
async def delete_consent(request: Request, consent_id: str) -> Json:
    if not await request.state.backend.records.consents.remove(consent_id):
        raise _unknown(consent_id, "consent_id")
    return {"id": consent_id, "object": "audio.voice_consent", "deleted": True}


async def find_consent(backend: Backend, consent_id: str, param: str) -> Record:
    if not (record := await backend.records.consents.find(consent_id)):
        raise _unknown(consent_id, param)
    return record


def _unknown(consent_id: str, param: str) -> NotFoundError:
    message = f"There is no consent {consent_id[:80]!r}; create one at {router.prefix}."
    return NotFoundError(message, param=param, code="consent_not_found")


def _shown(record: Record) -> Json:
    shown = {name: record.fields[name] for name in ("name", "language")}
    head = {"id": record.id, "object": "audio.voice_consent"}
    return head | shown | {"created_at": int(record.created_at)}
