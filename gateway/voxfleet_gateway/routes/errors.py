"""Gives every response a request id, and every failure OpenAI's error shape."""

import json
import logging
import uuid
from typing import Any

from fastapi import Request, Response
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from voxfleet_shared.errors import BusyError, UnavailableError, VoxfleetError

log = logging.getLogger(__name__)


def explained(error: Exception) -> VoxfleetError:
    if isinstance(error, VoxfleetError):
        return error
    log.error("a request failed", exc_info=error)
    return VoxfleetError(f"The gateway failed with {type(error).__name__}; see its log.")


def error_body(error: VoxfleetError) -> dict[str, Any]:
    kind = "invalid_request_error" if error.status < 500 else "server_error"
    details = {"message": error.message, "type": kind, "param": error.param, "code": error.code}
    return {"error": details}


def error_response(error: VoxfleetError) -> Response:
    passing = isinstance(error, BusyError | UnavailableError)
    headers = {"retry-after": "1"} if passing else {"x-should-retry": "false"}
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


class Envelope:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = False

        async def send_with_id(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                started = True
                MutableHeaders(scope=message)["x-request-id"] = f"req_{uuid.uuid4().hex}"
            await send(message)

        try:
            await self._app(scope, receive, send_with_id)
        except ClientDisconnect:
            log.debug("a client went away")
        except Exception as error:
            if scope["type"] != "http":
                raise
            if started:  # Returning in mid-body has the server break the connection.
                log.warning("a reply failed part-way: %s", explained(error).message)
            else:
                await error_response(explained(error))(scope, receive, send_with_id)
