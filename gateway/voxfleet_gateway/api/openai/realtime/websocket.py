"""WebSocket /v1/realtime: its opening, and its two directions."""

import asyncio
import contextlib
import functools
from typing import NoReturn

from fastapi import APIRouter, WebSocket, WebSocketDisconnect, status

from voxfleet_gateway.backend import Backend
from voxfleet_gateway.session.mailbox import Mailbox
from voxfleet_gateway.session.models import check
from voxfleet_gateway.session.options import Json, Options
from voxfleet_gateway.session.outbox import Outbox
from voxfleet_gateway.session.session import Session, tell_of
from voxfleet_shared.concurrency import first_of
from voxfleet_shared.errors import (
    BusyError,
    InvalidRequestError,
)
from voxfleet_shared.validation import unknown

router = APIRouter()

_PROTOCOL = "realtime"
_INTENTS = ("realtime", "transcription")
_MOST_UNSENT = 16 << 20
_MOST_UNHANDLED = 32 << 20


@router.websocket("/v1/realtime")
async def realtime(socket: WebSocket) -> None:
    settings = _in_address(socket) | socket.state.grant.session
    await _accept(socket)
    try:
        await _hold_call(socket, socket.state.backend, settings)
    except* WebSocketDisconnect:
        pass


async def turn_away(socket: WebSocket, error: BusyError) -> None:
    """For a browser, which cannot read a refused handshake."""
    await _accept(socket)
    await _close_with(socket, error, status.WS_1013_TRY_AGAIN_LATER)


async def _accept(socket: WebSocket) -> None:
    await socket.accept(_PROTOCOL if _PROTOCOL in socket.scope["subprotocols"] else None)


async def _close_with(socket: WebSocket, error: InvalidRequestError, code: int) -> None:
    outbox = Outbox()
    tell_of(outbox, error)
    with contextlib.suppress(WebSocketDisconnect):
        await first_of(outbox.deliver(socket.send_text), outbox.drain())
        await socket.close(code, error.code)


async def _hold_call(socket: WebSocket, backend: Backend, settings: Json) -> None:
    inbox, outbox = Mailbox[bytes](), Outbox()
    try:
        options = Options().updated(settings)
        notices = await check(backend, options)
    except InvalidRequestError as error:  # As an event, because clients show no refusal's body.
        await _close_with(socket, error, status.WS_1008_POLICY_VIOLATION)
        return
    async with asyncio.TaskGroup() as tasks:
        session = Session(backend, options, outbox, tasks)
        session.greet(notices)
        tasks.create_task(outbox.deliver(socket.send_text))
        tasks.create_task(backend.prioritise_calls())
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


def _in_address(socket: WebSocket) -> Json:
    intent, model = socket.query_params.get("intent"), socket.query_params.get("model")
    if intent and intent not in _INTENTS:
        raise InvalidRequestError(unknown("intent", intent, _INTENTS), param="intent")
    return {name: value for name, value in (("type", intent), ("model", model)) if value}
