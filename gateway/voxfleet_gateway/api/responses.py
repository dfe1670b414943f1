"""The responses that routes share: errors, streams, transcripts and downloads."""

import asyncio
import base64
import contextlib
import json
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Mapping, Sequence
from typing import Annotated, Any, BinaryIO, NoReturn, TypeVar
from urllib.parse import quote

from fastapi import Depends, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope, Send

from voxfleet_gateway.asr.formats import FormatOptions, render
from voxfleet_gateway.asr.transcript import Transcript
from voxfleet_gateway.audio.encoding import FileEncoder
from voxfleet_gateway.audio.samples import Samples
from voxfleet_gateway.schemas.errors import error_body, to_voxfleet_error
from voxfleet_gateway.schemas.notices import Notice, warnings_field
from voxfleet_gateway.storage.volume import Volume
from voxfleet_shared.concurrency import race
from voxfleet_shared.config import MB
from voxfleet_shared.connections import RECEIPT
from voxfleet_shared.errors import UnauthorizedError, VoxfleetError
from voxfleet_shared.formats import AudioFormat, TranscriptFormat
from voxfleet_shared.telemetry.context import RequestContext

T = TypeVar("T")

MODEL_HEADER = "x-voxfleet-model"
WARNINGS_HEADER = "x-voxfleet-warnings"

_UNBUFFERED = {"cache-control": "no-store", "x-accel-buffering": "no"}
_TEXT_TYPES = {TranscriptFormat.VTT: "text/vtt", TranscriptFormat.MARKDOWN: "text/markdown"}
_EVENT_BYTES = 24_000
"""Some clients cannot read a line of more than 64 KB."""


async def _exit_stack() -> AsyncIterator[contextlib.AsyncExitStack]:
    async with contextlib.AsyncExitStack() as stack:
        yield stack


Resources = Annotated[contextlib.AsyncExitStack, Depends(_exit_stack)]
"""Holds an upload and a pipeline until the response is over, however it ends."""


def error_response(error: VoxfleetError) -> Response:
    wait_s = error.retry_after_s
    headers = {"retry-after": str(wait_s)} if wait_s else {"x-should-retry": "false"}
    if isinstance(error, UnauthorizedError):
        headers["www-authenticate"] = "Bearer"
    # Escaped to ASCII, because a message may quote input that is not valid Unicode.
    return Response(json.dumps(error_body(error)), error.status, headers, "application/json")


async def on_http_exception(request: Request, exception: Exception) -> Response:
    """Give the framework's own errors, such as an unknown route, OpenAI's format."""
    assert isinstance(exception, HTTPException)
    error = VoxfleetError(f"{exception.detail} ({request.method} {request.url.path})")
    error.status = exception.status_code
    response = error_response(error)
    response.headers.update(exception.headers or {})
    return response


async def while_connected(request: Request, work: Coroutine[Any, Any, T]) -> T:
    """Cancel `work` if the client goes away. The request's body must have been read."""

    async def wait_for_disconnect() -> NoReturn:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        raise ClientDisconnect

    return await race(work, wait_for_disconnect())


async def event_stream(
    events: AsyncIterator[Mapping[str, object] | str], abort: bool = False
) -> Response:
    """Server-sent events. An error before the first sets the status; a later one is an event.

    With `abort`, the connection is then broken too, for clients that ignore error events.
    """
    first = await anext(events)

    async def lines() -> AsyncIterator[str]:
        yield _format_event(first)
        try:
            async for event in events:
                yield _format_event(event)
        except Exception as error:
            failure = RequestContext.current().failure = to_voxfleet_error(error)
            yield _format_event(error_body(failure))
            if abort:
                raise failure from None

    return StreamingResponse(lines(), media_type="text/event-stream", headers=_UNBUFFERED)


async def byte_stream(parts: AsyncIterator[bytes], content_type: str) -> Response:
    """An error after the first part breaks the connection, so the body never looks complete."""
    first = await anext(parts)

    async def body() -> AsyncIterator[bytes]:
        yield first
        async for part in parts:
            yield part

    return StreamingResponse(body(), media_type=content_type, headers=_UNBUFFERED)


def transcript_response(transcript: Transcript, options: FormatOptions) -> Response:
    body = render(transcript, options)
    response = JSONResponse(body) if isinstance(body, dict) else text_response(body, options.format)
    return with_transcript_headers(response, transcript)


def with_transcript_headers(response: Response, transcript: Transcript) -> Response:
    if model := transcript.model:
        response.headers[MODEL_HEADER] = quote(model)  # A name may have letters of any script.
    return with_warnings(response, (notice.code for notice in transcript.notices))


def text_response(body: str, format: TranscriptFormat) -> Response:
    return Response(body, media_type=_TEXT_TYPES.get(format, "text/plain"))


def json_response(body: Mapping[str, object], notices: Sequence[Notice]) -> Response:
    """The warnings go in the header and in the body."""
    response = Response(to_json({**body, **warnings_field(notices)}), media_type="application/json")
    return with_warnings(response, (notice.code for notice in notices))


def with_warnings(response: Response, codes: Iterable[str]) -> Response:
    if listed := ", ".join(sorted(set(codes))):
        response.headers[WARNINGS_HEADER] = listed
    return response


def base64_parts(data: bytes) -> list[str]:
    starts = range(0, len(data), _EVENT_BYTES)
    return [base64.b64encode(data[at : at + _EVENT_BYTES]).decode() for at in starts]


def _format_event(event: Mapping[str, object] | str) -> str:
    return f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n"


class TempAudioWriter:
    """Encodes a reply into a temporary file, since a long one takes hundreds of megabytes."""

    def __init__(self, format: AudioFormat, file: BinaryIO, volume: Volume) -> None:
        self._encoder, self._file, self._volume = FileEncoder(format, file), file, volume

    async def write(self, samples: Samples) -> None:
        if self._file.tell() > MB:  # Like a small upload, a short reply works on a full disk.
            await asyncio.to_thread(self._volume.check_temp_space, samples.nbytes)
        await asyncio.to_thread(self._encoder.write, samples)

    def close(self) -> None:
        self._encoder.close()


class Download(Response):
    """Sends `response`, then calls `on_complete` in a thread if all `size` bytes were sent.

    `on_complete` returns an undo function, which runs if the client leaves some bytes unread.
    """

    def __init__(
        self, response: Response, size: int, on_complete: Callable[[], Callable[[], None]]
    ) -> None:
        super().__init__()
        self._response, self._size, self._on_complete = response, size, on_complete

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        sent, is_content, is_complete = 0, False, False

        async def send_and_count(message: Message) -> None:
            nonlocal sent, is_content, is_complete
            if message["type"] == "http.response.start":
                is_content = self._has_all_content(message)
            elif is_content and not is_complete:
                body = message.get("body", b"")
                sent += len(body)
                if sent == self._size:
                    # The server silently drops what is sent after a disconnect. So check for one
                    # just before the last byte, when a client that reads it all is still there.
                    for part in (body[:-1], b""):
                        await send({**message, "body": part, "more_body": True})
                    is_complete = not await Request(scope, receive).is_disconnected()
                    message = {**message, "body": body[-1:]}
            await send(message)

        expect_receipt = scope.get("extensions", {}).get(RECEIPT, {}).get("expect")
        receipt: asyncio.Future[bool] | None = expect_receipt() if expect_receipt else None
        await self._response(scope, receive, send_and_count)
        if is_complete:
            undo, loop = await asyncio.to_thread(self._on_complete), asyncio.get_running_loop()
            if receipt:  # Sockets buffer megabytes, so a client may yet leave most of it unread.
                receipt.add_done_callback(
                    lambda it: it.result() or loop.run_in_executor(None, undo)
                )

    def _has_all_content(self, start: Message) -> bool:
        whole_range = f"bytes 0-{self._size - 1}/{self._size}".encode()
        return start["status"] == 200 or (b"content-range", whole_range) in start["headers"]
