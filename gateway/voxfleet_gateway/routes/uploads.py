"""Reads a request that carries audio: multipart, or JSON with base64 as Open WebUI can send."""

import contextlib
import io
import re
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass
from typing import Any, BinaryIO

from fastapi import Request
from starlette.datastructures import UploadFile

from voxfleet_gateway.routes.chat_messages import InputAudio
from voxfleet_gateway.routes.fields import explaining
from voxfleet_gateway.routes.json_body import read_json
from voxfleet_gateway.routes.limits import MB, too_large
from voxfleet_gateway.routes.multipart import read_form
from voxfleet_gateway.storage.files import writing_to
from voxfleet_shared.errors import InvalidRequestError

_FIELD = re.compile(r"(?P<name>[^\[]+)(?:\[(?P<key>[^\]]*)\])?")


@dataclass(frozen=True)
class Upload:
    file: BinaryIO
    filename: str
    fields: dict[str, Any]


@contextlib.asynccontextmanager
async def read_upload(
    request: Request,
    field: str = "file",
    needed: str = "the audio, as a multipart file with a filename",
) -> AsyncIterator[Upload]:
    is_json = request.headers.get("content-type", "").lower().startswith("application/json")
    if is_json and field == "file":
        yield await read_json(request, _from_json, audio_in="input_audio")
        return
    settings = request.state.backend.settings
    with writing_to("the folder for temporary files"):
        form = await read_form(request, settings.max_fields_mb)
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(form.close)
        files = form.getlist(field)
        if len(files) > 1:
            raise InvalidRequestError("Send one file per request.", param=field)
        if not files or not isinstance(files[0], UploadFile):
            raise _missing(field, needed)
        limit = settings.max_upload_mb
        if (files[0].size or 0) > limit * MB:
            raise too_large("max_upload_mb", limit)
        others = ((name, value) for name, value in form.multi_items() if name != field)
        yield Upload(files[0].file, files[0].filename or "", nested(others))


def _missing(name: str, what: str) -> InvalidRequestError:
    message = f"missing required field '{name}': {what}"
    return InvalidRequestError(message, param=name, code="missing_required_parameter")


def nested(items: Iterable[tuple[str, str | UploadFile]]) -> dict[str, Any]:
    """`a[]`, `a[0]` and a repeated `a` make a list, and `a[b]` an object. Empty means absent."""
    lists: dict[str, list[Any]] = {}
    objects: dict[str, dict[str, Any]] = {}
    for full_name, value in items:
        if isinstance(value, UploadFile):
            raise InvalidRequestError(f"'{full_name}' should be text, not a file.", param=full_name)
        parts = _FIELD.fullmatch(full_name)
        name, key = parts.groups() if parts else (full_name, None)
        if not value.strip():
            continue
        if key and not key.isdigit():
            objects.setdefault(name, {})[key] = value
        else:
            lists.setdefault(name, []).append(value)
    return {
        name: values[0] if len(values) == 1 else values for name, values in lists.items()
    } | objects


def _from_json(fields: dict[str, Any]) -> Upload:
    given = fields.pop("input_audio", None)
    if not isinstance(given, dict) or not isinstance(given.get("data"), str | bytes):
        raise _missing("input_audio", "an object with base64 'data'; or send a multipart 'file'")
    with explaining(InputAudio):
        audio = InputAudio.model_validate(given, context="input_audio")
    others = {name: value for name, value in fields.items() if value != ""}
    return Upload(io.BytesIO(audio.data), audio.filename, others)
