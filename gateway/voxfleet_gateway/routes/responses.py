"""Ways of answering that every route shares."""

import base64
import contextlib
import json
from collections.abc import AsyncIterator, Coroutine, Iterable
from typing import Annotated, Any, NoReturn

from fastapi import Depends, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse, StreamingResponse
from starlette.requests import ClientDisconnect

from voxfleet_gateway.routes.errors import error_body, explained
from voxfleet_gateway.transcript.formats import Format, Presentation, render
from voxfleet_gateway.transcript.passages import Transcript
from voxfleet_shared.concurrency import first_of
from voxfleet_shared.telemetry.errand import Errand

_UNBUFFERED = {"cache-control": "no-store", "x-accel-buffering": "no"}
_EVENT_BYTES = 24_000
"""Some clients cannot read a line of more than 64 KB."""


async def _until_sent() -> AsyncIterator[contextlib.AsyncExitStack]:
    async with contextlib.AsyncExitStack() as stack:
        yield stack


Resources = Annotated[contextlib.AsyncExitStack, Depends(_until_sent)]
"""Holds an upload and a pipeline until the response is over, however it ends."""


async def while_connected(request: Request, work: Coroutine[Any, Any, Response]) -> Response:
    """Cancel `work` if the client goes away. The request's body must have been read."""

    async def disconnection() -> NoReturn:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        raise ClientDisconnect

    return await first_of(work, disconnection())


async def event_stream(
    events: AsyncIterator[dict[str, Any] | str], abort: bool = False
) -> Response:
    """Server-sent events. A failure before the first gets its status; a later one is an event.

    With `abort`, the connection is then broken too, for clients that pass over such events.
    """
    first = await anext(events)

    async def lines() -> AsyncIterator[str]:
        yield _line(first)
        try:
            async for event in events:
                yield _line(event)
        except Exception as error:
            failure = Errand.current().failure = explained(error)
            yield _line(error_body(failure))
            if abort:
                raise failure from None

    return StreamingResponse(lines(), media_type="text/event-stream", headers=_UNBUFFERED)


async def byte_stream(parts: AsyncIterator[bytes], media_type: str) -> Response:
    """A failure after the first part breaks the connection, so the body is never taken as whole."""
    first = await anext(parts)

    async def body() -> AsyncIterator[bytes]:
        yield first
        async for part in parts:
            yield part

    return StreamingResponse(body(), media_type=media_type, headers=_UNBUFFERED)


def transcript_reply(transcript: Transcript, presentation: Presentation) -> Response:
    body = render(transcript, presentation)
    response: Response
    if isinstance(body, dict):
        response = JSONResponse(body)
    else:
        is_vtt = presentation.format is Format.VTT
        response = PlainTextResponse(body, media_type="text/vtt" if is_vtt else "text/plain")
    return with_warnings(response, (notice.code for notice in transcript.notices))


def with_warnings(response: Response, codes: Iterable[str]) -> Response:
    if listed := ", ".join(sorted(set(codes))):
        response.headers["x-voxfleet-warnings"] = listed
    return response


def base64_parts(data: bytes) -> list[str]:
    starts = range(0, len(data), _EVENT_BYTES)
    return [base64.b64encode(data[at : at + _EVENT_BYTES]).decode() for at in starts]


def _line(event: dict[str, Any] | str) -> str:
    return f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n"
