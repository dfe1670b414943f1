"""What FastAPI cannot infer for /openapi.json: request bodies, streams, errors and security.

Routes read their own bodies and queries, because FastAPI would buffer and parse a whole body on
the event loop before any limit applied. A route declares what it reads in `openapi_extra`:

    @router.post("/speech", summary="Generate speech", openapi_extra=json_body(SpeechFields))
"""

from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from voxfleet_gateway.api.responses import MODEL_HEADER, WARNINGS_HEADER
from voxfleet_gateway.audio.encoding import media_type
from voxfleet_gateway.jobs.views import JobObject
from voxfleet_gateway.schemas.errors import ErrorReply
from voxfleet_gateway.schemas.fields import InputAudio
from voxfleet_gateway.schemas.json_parsing import Json
from voxfleet_shared.formats import AudioFormat
from voxfleet_shared.validation import ONE_AS_LIST

AUDIO_TYPES = tuple(map(media_type, AudioFormat))
TEXT_TYPES = ("text/plain", "text/vtt", "text/markdown")
JOB_ACCEPTED = {"model": JobObject, "description": "With `background`, a job"}
"""The 202 of a route that can start a job. Such a route also takes an Idempotency-Key."""

IF_MATCH = {
    "name": "If-Match",
    "in": "header",
    "description": "An ETag. If the job has been changed since, the request gets a 412.",
    "schema": {"type": "string"},
}

_DESCRIPTION = (
    "A speech server behind OpenAI's audio API. Some fields exclude or need others, which these "
    "schemas do not show; the error then names the field. Live calls use the WebSocket "
    "/v1/realtime or a WebRTC data channel, whose events OpenAPI cannot describe."
)
_BEARER = {"type": "http", "scheme": "bearer", "description": "Asked for only if keys are set."}
_BASIC = {"type": "http", "scheme": "basic", "description": "The key is the password."}
_PROBES = ("/healthz", "/readyz", "/metrics")
_BINARY = {"type": "string", "format": "binary"}
_HEADERS = {
    "etag": "Changes when the job ends, and with its edits and its speakers' names.",
    "location": "The path of the job or the call.",
    "retry-after": "The seconds to wait.",
    "x-request-id": "Names the request in the logs.",
    MODEL_HEADER: "The model that transcribed the most time, percent-encoded.",
    WARNINGS_HEADER: "The codes of any warnings, with commas between them.",
}
_IDEMPOTENCY_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "With `background`: a repeated request finds the job that the first made.",
    "schema": {"type": "string"},
}
_ERRORS = {
    "401": "The key is missing or wrong",
    "429": "A rate or concurrency limit has been reached",
    "4XX": "The request is refused",
    "502": "A remote model's server failed, or refused the request",
    "503": "No worker serves the model, or Redis is unreachable",
    "504": "A remote model's server sent nothing in time",
    "5XX": "The request failed",
}


class DocumentedApp(FastAPI):
    def __init__(self) -> None:
        super().__init__(
            title="voxfleet",
            version=version("voxfleet"),
            description=_DESCRIPTION,
            docs_url=None,  # The stock pages load scripts from other sites.
            redoc_url=None,
            generate_unique_id_function=lambda route: route.name,
            responses={"4XX": {"model": ErrorReply}},  # It replaces FastAPI's 422, never sent here.
        )

    def openapi(self) -> Json:
        if self.openapi_schema:
            return self.openapi_schema
        document = super().openapi()  # FastAPI caches this object, so it is changed in place.
        components = document["components"]
        components["securitySchemes"] = {"key": _BEARER, "basic": _BASIC}
        components["responses"] = {status: _error_reply(status) for status in _ERRORS}
        for name, schema in _pop_definitions(document["paths"]):
            if components["schemas"].setdefault(name, schema) != schema:
                raise TypeError(f"Two types in the OpenAPI document are called {name}.")
        for path, methods in document["paths"].items():
            for operation in methods.values():
                _add_common_parts(operation, needs_key=path not in _PROBES)
        return document


def json_body(model: type[BaseModel], required: bool = True, **field_types: Any) -> Json:
    """`field_types` describes fields that the model leaves for the route to validate."""
    schema = _object_schema(model, **field_types) if field_types else _schema(model)
    content = {"application/json": {"schema": schema}}
    return {"requestBody": {"required": required, "content": content}}


def upload_body(
    *models: type[BaseModel], file: str = "file", instead: str | tuple[str, ...] = ()
) -> Json:
    """A multipart form. If its file field is named `file`, the route also takes JSON.

    Any one field of `instead` may replace the file. It is another file, unless a model declares it.
    """
    instead = (instead,) if isinstance(instead, str) else instead
    fields = _object_schema(*models)
    texts = {name: _as_text(each) for name, each in fields["properties"].items()}
    form = fields | {"properties": dict.fromkeys(instead, _BINARY) | texts}
    bodies = {"multipart/form-data": _require(form, file, _BINARY, instead)}
    if file == "file":
        bodies["application/json"] = _require(fields, "input_audio", _schema(InputAudio), instead)
    content = {kind: {"schema": schema} for kind, schema in bodies.items()}
    return {"requestBody": {"required": True, "content": content}}


def offer_body(model: type[BaseModel], media_type: str) -> Json:
    """A multipart form, or only its first field, as `media_type`."""
    form = _object_schema(model)
    raw = next(iter(form["properties"].values()))
    content = {"multipart/form-data": {"schema": form}, media_type: {"schema": raw}}
    return {"requestBody": {"required": True, "content": content}}


def query_parameters(model: type[BaseModel], **field_types: Any) -> Json:
    fields = _object_schema(model, **field_types)
    parameters = [
        {"name": name, "in": "query", "schema": _as_text(schema)}
        for name, schema in fields["properties"].items()
    ]
    return {"parameters": parameters, "$defs": fields["$defs"]}


def response(
    description: str, *media_types: str, warns: bool = False, events: Any = None, end: str = ""
) -> Json:
    """An entry of a route's `responses`: what it sends besides its `response_model`.

    `events` is the type of a server-sent event's data. A stream may finish with `end`, as text.
    """
    content: Json = {each: {} for each in media_types}
    if events:
        data: Json = {"type": "string", "contentMediaType": "application/json"}
        data["contentSchema"] = _schema(events | ErrorReply)
        data = {"anyOf": [data, {"const": end}]} if end else data
        event = {"type": "object", "properties": {"data": data}, "required": ["data"]}
        content["text/event-stream"] = {"schema": event}
    headers = _headers(WARNINGS_HEADER) if warns else {}
    return {"description": description, "content": content, "headers": headers}


def transcript_reply(description: str, *media_types: str, events: Any = None) -> Json:
    """The `response` of a route that sends a transcript, in any format."""
    reply = response(description, *TEXT_TYPES, *media_types, warns=True, events=events)
    return reply | {"headers": reply["headers"] | _headers(MODEL_HEADER)}


def with_etag(reply: Json) -> Json:
    return reply | {"headers": reply["headers"] | _headers("etag")}


def _headers(*names: str) -> Json:
    return {name: {"description": _HEADERS[name], "schema": {"type": "string"}} for name in names}


def _error_reply(status: str) -> Json:
    names = ["x-request-id", "retry-after"] if status in ("429", "503") else ["x-request-id"]
    return {
        "description": _ERRORS[status],
        "content": {"application/json": {"schema": {"$ref": "#/components/schemas/ErrorReply"}}},
        "headers": _headers(*names),
    }


def _add_common_parts(operation: Json, needs_key: bool) -> None:
    operation["security"] = [{"key": []}, {"basic": []}] if needs_key else []
    for parameter in operation.get("parameters", ()):
        if parameter["in"] == "path":
            parameter["schema"]["minLength"] = 1
    if created := operation["responses"].get("201"):
        created["headers"] = _headers("location")
    if accepted := operation["responses"].get("202"):
        accepted["headers"] = _headers("location")
        operation.setdefault("parameters", []).append(_IDEMPOTENCY_KEY)
    for each in operation["responses"].values():
        each["headers"] = each.get("headers", {}) | _headers("x-request-id")
    for status in _ERRORS if needs_key else ["4XX"]:
        operation["responses"][status] = {"$ref": f"#/components/responses/{status}"}


def _pop_definitions(value: Any) -> Iterator[tuple[str, Json]]:
    """A schema made here carries the named schemas that it refers to, until they are collected."""
    if isinstance(value, dict):
        yield from value.pop("$defs", {}).items()
        value = list(value.values())
    if isinstance(value, list):
        for each in value:
            yield from _pop_definitions(each)


class _SchemaGenerator(GenerateJsonSchema):
    def normalize_name(self, name: str) -> str:
        return super().normalize_name(name).lstrip("_")

    def function_before_schema(
        self, schema: core_schema.BeforeValidatorFunctionSchema
    ) -> JsonSchemaValue:
        described = super().function_before_schema(schema)
        if schema["function"]["function"] is ONE_AS_LIST.func:
            return {"anyOf": [described, described["items"]]}
        return described


def _inline_schema(kind: Any) -> Json:
    return TypeAdapter(kind).json_schema(
        ref_template="#/components/schemas/{model}", schema_generator=_SchemaGenerator
    )


def _schema(kind: Any) -> Json:
    """Pydantic inlines the outermost model, but refers to a list's items by name."""
    outer = _inline_schema(list[kind])
    return {**outer["items"], "$defs": outer.get("$defs", {})}


def _object_schema(*models: type[BaseModel], **field_types: Any) -> Json:
    """The fields of all the models as one object."""
    parts = [_inline_schema(model) for model in models]
    properties = {name: each for part in parts for name, each in part["properties"].items()}
    return {
        "type": "object",
        "properties": properties | {name: _schema(kind) for name, kind in field_types.items()},
        "required": [name for part in parts for name in part.get("required", ())],
        "additionalProperties": all(part.get("additionalProperties", True) for part in parts),
        "$defs": {name: each for part in parts for name, each in part.get("$defs", {}).items()},
    }


def _require(fields: Json, name: str, schema: Json, instead: tuple[str, ...]) -> Json:
    fields = fields | {"properties": {name: schema} | fields["properties"]}
    if others := [each for each in instead if each in fields["properties"]]:
        return fields | {"oneOf": [{"required": [each]} for each in (name, *others)]}
    return fields | {"required": [name, *fields["required"]]}


def _as_text(field: Json) -> Json:
    """A form or a query has no null, and in it one value is the same as a list of one."""
    plain = {key: value for key, value in field.items() if key != "anyOf" and value is not None}
    choices = [choice for choice in field.get("anyOf", ()) if choice != {"type": "null"}]
    if len(choices) > 1 and choices[0].get("type") != "array":
        return plain | {"anyOf": choices}
    return _as_text(choices[0]) | plain if choices else plain
