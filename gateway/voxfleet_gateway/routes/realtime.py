"""WebSocket /v1/realtime: who may open one, and its two directions."""

import asyncio
import contextlib
import functools
from collections.abc import Iterator
from typing import NoReturn
from urllib.parse import urlsplit

from fastapi import APIRouter, WebSocket, WebSocketDisconnect, status
from prometheus_client import Gauge

from voxfleet_gateway.backend import Backend
from voxfleet_gateway.realtime.mailbox import Mailbox
from voxfleet_gateway.realtime.models import check
from voxfleet_gateway.realtime.options import Json, Options
from voxfleet_gateway.realtime.outbox import Outbox
from voxfleet_gateway.realtime.session import Session, tell_of
from voxfleet_gateway.routes import client_secrets
from voxfleet_gateway.routes.errors import error_response
from voxfleet_shared.concurrency import first_of
from voxfleet_shared.errors import (
    BusyError,
    ForbiddenError,
    InvalidRequestError,
    VoxfleetError,
)
from voxfleet_shared.validation import unknown

router = APIRouter()

_PROTOCOL = "realtime"
_KEY_PROTOCOL = "openai-insecure-api-key."
"""A browser cannot set headers, so its key follows this in a subprotocol."""
_INTENTS = ("realtime", "transcription")
_MOST_UNSENT = 16 << 20
_MOST_UNHANDLED = 32 << 20
_SESSIONS = Gauge("voxfleet_sessions", "Open Realtime sessions")


@router.websocket("/v1/realtime")
async def realtime(socket: WebSocket) -> None:
    backend: Backend = socket.app.state.backend
    with contextlib.ExitStack() as stack:
        try:
            _check_origin(socket, backend.settings.allowed_origins)
            settings = await _settings_asked(socket, backend)
            stack.enter_context(_seat(socket, backend))
        except VoxfleetError as error:
            await socket.send_denial_response(error_response(error))
            return
        await socket.accept(_PROTOCOL if _PROTOCOL in socket.scope["subprotocols"] else None)
        try:
            await _hold_call(socket, backend, settings)
        except* WebSocketDisconnect:
            pass


async def _hold_call(socket: WebSocket, backend: Backend, settings: Json) -> None:
    inbox, outbox = Mailbox[bytes](), Outbox()
    try:
        options = Options().updated(settings)
        notices = await check(backend, options)
    except InvalidRequestError as error:  # As an event, because clients show no refusal's body.
        tell_of(outbox, error)
        await first_of(outbox.deliver(socket.send_text), outbox.drain())
        await socket.close(status.WS_1008_POLICY_VIOLATION, error.code)
        return
    async with asyncio.TaskGroup() as tasks:
        session = Session(backend, options, outbox, tasks)
        session.greet(notices)
        tasks.create_task(outbox.deliver(socket.send_text))
        tasks.create_task(backend.keep_files_back())
        tasks.create_task(inbox.deliver(functools.partial(_pass_on, session, outbox)))
        await _listen(socket, inbox)


async def _listen(socket: WebSocket, inbox: Mailbox[bytes]) -> NoReturn:
    """It reads ahead of the session, so that a backlog hides neither a ping nor a hang-up."""
    while (message := await socket.receive())["type"] == "websocket.receive":
        inbox.put(message.get("bytes") or (message.get("text") or "").encode())
        await inbox.drain(_MOST_UNHANDLED)
    raise WebSocketDisconnect


async def _pass_on(session: Session, outbox: Outbox, message: bytes) -> None:
    await session.receive(message)
    await outbox.drain(_MOST_UNSENT)
    await asyncio.sleep(0)  # A client with many events queued must not hold up the others.


def _check_origin(socket: WebSocket, allowed: list[str]) -> None:
    """Browsers let any page open a socket, and leave it to the server to refuse."""
    origin = socket.headers.get("origin")
    if origin is None or {"*", origin.lower()}.intersection(allowed):
        return
    with contextlib.suppress(ValueError):
        if urlsplit(origin).netloc.lower() == socket.headers.get("host", "?").lower():
            return
    raise ForbiddenError(
        f"A page from {origin[:80]!r} may not open a session; add it to allowed_origins.",
        code="origin_not_allowed",
    )


async def _settings_asked(socket: WebSocket, backend: Backend) -> Json:
    keys = [each.removeprefix(_KEY_PROTOCOL) for each in socket.scope["subprotocols"]]
    keys.append(socket.headers.get("authorization", "").rpartition(" ")[2])
    secret = next((key for key in keys if key.startswith(client_secrets.PREFIX)), None)
    intent, model = socket.query_params.get("intent"), socket.query_params.get("model")
    if intent and intent not in _INTENTS:
        raise InvalidRequestError(unknown("intent", intent, _INTENTS), param="intent")
    in_address = {name: value for name, value in (("type", intent), ("model", model)) if value}
    return in_address | (await client_secrets.session_behind(backend, secret) if secret else {})


@contextlib.contextmanager
def _seat(socket: WebSocket, backend: Backend) -> Iterator[None]:
    if len(backend.sessions) >= (most := backend.settings.max_sessions):
        raise BusyError(f"This gateway holds {most} sessions at most (max_sessions).")
    backend.sessions.add(id(socket))
    try:
        with _SESSIONS.track_inprogress():
            yield
    finally:
        backend.sessions.remove(id(socket))
