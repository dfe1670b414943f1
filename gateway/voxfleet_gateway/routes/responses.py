"""Ways of answering that every route shares."""

import contextlib
import json
from collections.abc import AsyncIterator, Coroutine
from typing import Annotated, Any, NoReturn

from fastapi import Depends, Request, Response
from fastapi.responses import StreamingResponse
from starlette.requests import ClientDisconnect

from voxfleet_gateway.routes.errors import error_body, explained
from voxfleet_shared.concurrency import first_of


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


async def event_stream(events: AsyncIterator[dict[str, Any] | str]) -> Response:
    """Server-sent events. A failure before the first gets its status; a later one is an event."""
    first = await anext(events)

    async def lines() -> AsyncIterator[str]:
        yield _line(first)
        try:
            async for event in events:
                yield _line(event)
        except Exception as error:
            yield _line(error_body(explained(error)))

    headers = {"cache-control": "no-store", "x-accel-buffering": "no"}
    return StreamingResponse(lines(), media_type="text/event-stream", headers=headers)


def _line(event: dict[str, Any] | str) -> str:
    return f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n"
