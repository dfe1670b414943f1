"""POST /v1/realtime/client_secrets: a short-lived key that carries a session's settings."""

import time
from dataclasses import replace
from typing import Annotated, Literal

from fastapi import APIRouter, Request
from pydantic import Field

from voxfleet_gateway.api.bodies import read_json
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.schemas.fields import Fields, explaining
from voxfleet_gateway.session.client_events import within
from voxfleet_gateway.session.models import check
from voxfleet_gateway.session.options import Json, Options
from voxfleet_gateway.session.outbox import new_id
from voxfleet_gateway.session.session import shown
from voxfleet_gateway.storage.records import LONGEST_SECRET_S

router = APIRouter(prefix="/v1/realtime", tags=["realtime"])


class _Expiry(Fields):
    anchor: Literal["created_at"] = "created_at"
    seconds: Annotated[int, Field(ge=10, le=LONGEST_SECRET_S)] = 600


class SecretFields(Fields):
    expires_after: _Expiry = _Expiry()
    session: Json = {}


@router.post("/client_secrets")
async def create_client_secret(request: Request) -> Json:
    backend: Backend = request.state.backend
    fields, options = await read_json(request, _parse, optional=True)
    with within("session"):
        notices = await check(backend, options)
    expires_at = int(time.time()) + fields.expires_after.seconds
    grant = replace(request.state.grant, session=options.given)
    value = await backend.keyring.new_secret(grant, expires_at)
    session = shown(options, new_id("sess"), notices)
    return {"value": value, "expires_at": expires_at, "session": session}


def _parse(given: Json) -> tuple[SecretFields, Options]:
    with explaining(SecretFields):
        fields = SecretFields.model_validate(given)
    with within("session"):
        return fields, Options().updated(fields.session)
