"""The parts of an operation's description: what it takes, and what it answers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from voxfleet_gateway.api.openapi.schemas import Json, Schemas, as_text
from voxfleet_gateway.schemas.chat import InputAudio

_BYTES = {"type": "string", "format": "binary"}


@dataclass(frozen=True)
class Operation:
    summary: str
    replies: Mapping[int, Json]
    body: Json | None = None
    parameters: list[Json] = field(default_factory=list)


def json_body(schema: Json, required: bool = True) -> Json:
    return {"required": required, "content": {"application/json": {"schema": schema}}}


def upload(
    schemas: Schemas, *models: type[BaseModel], file: str = "file", instead: str = ""
) -> Json:
    """A form. If its file is called `file`, JSON may be sent instead.

    `instead` may take the file's place. It is another file, unless it is one of the fields.
    """
    fields = schemas.fields_of(*models)
    texts = {name: as_text(each) for name, each in fields["properties"].items()}
    texts = {instead: _BYTES} | texts if instead else texts
    bodies = {
        "multipart/form-data": _needing(fields | {"properties": texts}, file, _BYTES, instead)
    }
    if file == "file":
        bodies["application/json"] = _needing(
            fields, "input_audio", schemas.of(InputAudio), instead
        )
    return {"required": True, "content": {kind: {"schema": it} for kind, it in bodies.items()}}


def query(fields: Mapping[str, Json]) -> list[Json]:
    return [{"name": name, "in": "query", "schema": as_text(it)} for name, it in fields.items()]


def reply(description: str, *contents: Json, headers: Json | None = None) -> Json:
    content = {kind: each for some in contents for kind, each in some.items()}
    return {"description": description, "content": content, "headers": headers or {}}


def header(description: str) -> Json:
    return {"description": description, "schema": {"type": "string"}}


def as_json(schemas: Schemas, kind: Any) -> Json:
    return {"application/json": {"schema": schemas.of(kind)}}


def as_events(schemas: Schemas, kind: Any, last: str | None = None) -> Json:
    """The schema is of one server-sent event, whose data is JSON unless it is `last`."""
    data: Json = {
        "type": "string",
        "contentMediaType": "application/json",
        "contentSchema": schemas.of(kind),
    }
    data = {"anyOf": [data, {"const": last}]} if last else data
    event = {"type": "object", "properties": {"data": data}, "required": ["data"]}
    return {"text/event-stream": {"schema": event}}


def as_files(*media_types: str) -> Json:
    return {media_type: {} for media_type in media_types}


def _needing(fields: Json, name: str, schema: Json, instead: str) -> Json:
    fields = fields | {"properties": {name: schema} | fields["properties"]}
    if instead in fields["properties"]:
        return fields | {"oneOf": [{"required": [name]}, {"required": [instead]}]}
    return fields | {"required": [name, *fields["required"]]}
