"""Gives every failure OpenAI's error shape."""

import json

from fastapi import Request, Response
from starlette.exceptions import HTTPException

from voxfleet_gateway.schemas.errors import error_body
from voxfleet_shared.errors import UnauthorizedError, VoxfleetError


def error_response(error: VoxfleetError) -> Response:
    wait_s = error.retry_after_s
    headers = {"retry-after": str(wait_s)} if wait_s else {"x-should-retry": "false"}
    if isinstance(error, UnauthorizedError):
        headers["www-authenticate"] = "Bearer"
    # Escaped to ASCII, because a message may quote input that is not valid Unicode.
    return Response(json.dumps(error_body(error)), error.status, headers, "application/json")


async def on_http_exception(request: Request, exception: Exception) -> Response:
    """The framework's own refusals: no such route, wrong method, malformed multipart."""
    assert isinstance(exception, HTTPException)
    error = VoxfleetError(f"{exception.detail} ({request.method} {request.url.path})")
    error.status = exception.status_code
    response = error_response(error)
    response.headers.update(exception.headers or {})
    return response
