"""Joins the application's routes with their descriptions."""

import functools

from fastapi import FastAPI
from fastapi.routing import APIRoute

from voxfleet_gateway.api.openapi.operations import operations
from voxfleet_gateway.api.openapi.parts import Operation, as_json, header, reply
from voxfleet_gateway.api.openapi.replies.errors import Failure
from voxfleet_gateway.api.openapi.schemas import Json, Schemas

_ABOUT = (
    "A speech server behind OpenAI's audio API. Some fields exclude or need others, which these "
    "schemas do not show; the refusal then names the field. Live calls use the WebSocket "
    "/v1/realtime, which OpenAPI cannot describe."
)
_BEARER = {"type": "http", "scheme": "bearer", "description": "Asked for only if keys are set."}
_RETRY = {"retry-after": header("The seconds to wait.")}
_REQUEST_ID = {"x-request-id": header("Names the request in the logs.")}
_FAILURES = {
    "401": ("The key is missing or wrong", {}),
    "429": ("A limit has been reached for now", _RETRY),
    "4XX": ("The request is refused", {}),
    "503": ("No worker serves the model, or Redis is away", _RETRY),
    "5XX": ("The request failed", {}),
}


def describe(app: FastAPI) -> None:
    app.openapi = functools.cache(lambda: _document(app))  # type: ignore[method-assign]


def _document(app: FastAPI) -> Json:
    schemas = Schemas()
    described, failure = operations(schemas), as_json(schemas, Failure)
    paths: Json = {}
    for route in app.routes:
        if isinstance(route, APIRoute) and route.name in described:
            methods = dict.fromkeys(
                map(str.lower, route.methods), _of(route, described[route.name])
            )
            paths.setdefault(route.path_format, {}).update(methods)
    failures = {
        status: reply(meaning, failure, headers=headers | _REQUEST_ID)
        for status, (meaning, headers) in _FAILURES.items()
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": app.title, "version": app.version, "description": _ABOUT},
        "paths": paths,
        "components": {
            "schemas": dict(sorted(schemas.named.items())),
            "responses": failures,
            "securitySchemes": {"key": _BEARER},
        },
    }


def _of(route: APIRoute, operation: Operation) -> Json:
    in_path = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string", "minLength": 1}}
        for name in route.param_convertors
    ]
    replies = {
        str(status): each | {"headers": each["headers"] | _REQUEST_ID}
        for status, each in operation.replies.items()
    }
    needs_key = route.path.startswith("/v1/")
    statuses = _FAILURES if needs_key else ["4XX"]
    return {
        "operationId": route.name,
        "summary": operation.summary,
        "tags": route.tags,
        "security": [{"key": []}] if needs_key else [],
        "parameters": [*in_path, *operation.parameters],
        **({"requestBody": operation.body} if operation.body else {}),
        "responses": replies | {it: {"$ref": f"#/components/responses/{it}"} for it in statuses},
    }
