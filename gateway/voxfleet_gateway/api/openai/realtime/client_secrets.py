"""POST /v1/realtime/client_secrets: a short-lived key that carries a session's settings."""

import time
from dataclasses import replace
from typing import Annotated, Literal

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from voxfleet_gateway.api.bodies import read_json
from voxfleet_gateway.api.openai.realtime.inbound import check_options, within
from voxfleet_gateway.api.openapi import json_body
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.schemas.fields import Fields, as_invalid_request
from voxfleet_gateway.schemas.json_parsing import Json
from voxfleet_gateway.schemas.realtime_options import SessionOptions
from voxfleet_gateway.session.items import new_id
from voxfleet_gateway.storage.records import MAX_SECRET_TTL_S

router = APIRouter(prefix="/v1/realtime", tags=["realtime"])


class _Expiry(Fields):
    anchor: Literal["created_at"] = "created_at"
    seconds: Annotated[int, Field(ge=10, le=MAX_SECRET_TTL_S)] = 600


class SecretFields(Fields):
    expires_after: _Expiry = _Expiry()
    session: Json = {}


class ClientSecretReply(BaseModel):
    value: Annotated[str, Field(description="Pass it as the API key.")]
    expires_at: Annotated[int, Field(description="In seconds since 1970.")]
    session: Annotated[Json, Field(description="The settings, as `session.created` shows them.")]


@router.post(
    "/client_secrets",
    summary="Create a short-lived key for a call",
    openapi_extra=json_body(SecretFields, required=False, session=SessionOptions),
)
async def create_client_secret(request: Request) -> ClientSecretReply:
    """The key opens Realtime sessions with the given settings, and nothing else. Give it to a
    browser, so that your API key stays on your server. The page can still change the settings."""
    backend: Backend = request.state.backend
    fields, options = await read_json(request, _parse, optional=True)
    with within("session"):
        notices = await check_options(backend, options)
    expires_at = int(time.time()) + fields.expires_after.seconds
    grant = replace(request.state.grant, session=options.given)
    value = await backend.keyring.new_secret(grant, expires_at)
    session = options.view(new_id("sess"), notices)
    return ClientSecretReply(value=value, expires_at=expires_at, session=session)


def _parse(given: Json) -> tuple[SecretFields, SessionOptions]:
    with as_invalid_request(SecretFields):
        fields = SecretFields.model_validate(given)
    with within("session"):
        return fields, SessionOptions().merge(fields.session)
