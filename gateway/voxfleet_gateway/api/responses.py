"""Ways of answering that every route shares."""

import asyncio
import base64
import contextlib
import json
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from typing import Annotated, Any, NoReturn

from fastapi import Depends, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse, StreamingResponse
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope, Send

from voxfleet_gateway.asr.formats import FormatOptions, render
from voxfleet_gateway.asr.transcript import Transcript
from voxfleet_gateway.schemas.errors import error_body, explained
from voxfleet_gateway.schemas.transcription import TranscriptFormat
from voxfleet_shared.concurrency import first_of
from voxfleet_shared.connections import RECEIPT
from voxfleet_shared.telemetry.context import RequestContext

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
            failure = RequestContext.current().failure = explained(error)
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


def transcript_reply(transcript: Transcript, presentation: FormatOptions) -> Response:
    body = render(transcript, presentation)
    response: Response
    if isinstance(body, dict):
        response = JSONResponse(body)
    else:
        is_vtt = presentation.format is TranscriptFormat.VTT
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


class Download(Response):
    """Sends `response`, and calls `on_whole` in a thread if all `size` bytes of its content went.

    That returns how to take it back, for when the client turns out to have left some unread.
    """

    def __init__(
        self, response: Response, size: int, on_whole: Callable[[], Callable[[], None]]
    ) -> None:
        super().__init__()
        self._response, self._size, self._on_whole = response, size, on_whole

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        sent, is_content, is_whole = 0, False, False

        async def counting(message: Message) -> None:
            nonlocal sent, is_content, is_whole
            if message["type"] == "http.response.start":
                is_content = self._has_all_content(message)
            elif is_content and not is_whole:
                body = message.get("body", b"")
                sent += len(body)
                if sent == self._size:
                    # The server drops what is sent to a client that has gone, without a word. So
                    # the last byte waits until the rest has left: no client is done before then.
                    for part in (body[:-1], b""):
                        await send({**message, "body": part, "more_body": True})
                    is_whole = not await Request(scope, receive).is_disconnected()
                    message = {**message, "body": body[-1:]}
            await send(message)

        expect_receipt = scope.get("extensions", {}).get(RECEIPT, {}).get("expect")
        receipt: asyncio.Future[bool] | None = expect_receipt() if expect_receipt else None
        await self._response(scope, receive, counting)
        if is_whole:
            undo, loop = await asyncio.to_thread(self._on_whole), asyncio.get_running_loop()
            if receipt:  # Sockets buffer megabytes, so a client may yet leave most of it unread.
                receipt.add_done_callback(
                    lambda it: it.result() or loop.run_in_executor(None, undo)
                )

    def _has_all_content(self, start: Message) -> bool:
        whole_range = f"bytes 0-{self._size - 1}/{self._size}".encode()
        return start["status"] == 200 or (b"content-range", whole_range) in start["headers"]
