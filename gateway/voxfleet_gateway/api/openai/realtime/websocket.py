"""WebSocket /v1/realtime: the handshake, and the flow of messages in both directions."""

import asyncio
import contextlib
from collections.abc import Coroutine
from typing import Any, NoReturn

from fastapi import APIRouter, WebSocket, WebSocketDisconnect, status
from starlette.requests import HTTPConnection

from voxfleet_gateway.api.openai.realtime import inbound
from voxfleet_gateway.api.openai.realtime.outbound import Outbox, error_event, serialise
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.schemas.json_parsing import Json
from voxfleet_gateway.schemas.realtime_options import SessionOptions
from voxfleet_gateway.session.context import Channel
from voxfleet_gateway.session.session import open_session
from voxfleet_shared.concurrency import race
from voxfleet_shared.errors import (
    InvalidRequestError,
    NotFoundError,
    RateLimitError,
    UnauthorizedError,
)
from voxfleet_shared.validation import describe_unknown

router = APIRouter()

_SUBPROTOCOL = "realtime"
_INTENTS = ("realtime", "transcription")


@router.websocket("/v1/realtime")
async def realtime(socket: WebSocket) -> None:
    settings = query_settings(socket) | socket.state.grant.session
    try:
        if call_id := socket.query_params.get("call_id"):
            await _join_call(socket, call_id)
        else:
            await _accept(socket)
            await _while_authorised(socket, _run_call(socket, socket.state.backend, settings))
    except* WebSocketDisconnect:
        pass


async def reject_busy(socket: WebSocket, error: RateLimitError) -> None:
    """Accept the socket only to send the error, since a browser cannot read a refused handshake."""
    await _accept(socket)
    await _close_with(socket, error, status.WS_1013_TRY_AGAIN_LATER)


async def _accept(socket: WebSocket) -> None:
    await socket.accept(_SUBPROTOCOL if _SUBPROTOCOL in socket.scope["subprotocols"] else None)


async def _close_with(socket: WebSocket, error: InvalidRequestError, code: int) -> None:
    with contextlib.suppress(WebSocketDisconnect):
        await socket.send_text(serialise(error_event(error)))
        await socket.close(code, error.code)


async def _while_authorised(socket: WebSocket, work: Coroutine[Any, Any, None]) -> None:
    """A socket may stay open for an hour, so it ends when a reload takes its key away."""

    async def revoked() -> UnauthorizedError:
        await socket.state.backend.keyring.wait_for_revocation(socket.state.grant)
        return UnauthorizedError("The API key that opened this call is no longer valid.")

    if error := await race(work, revoked()):
        await _close_with(socket, error, status.WS_1008_POLICY_VIOLATION)


async def _run_call(socket: WebSocket, backend: Backend, settings: Json) -> None:
    try:
        options = SessionOptions().merge(settings)
        notices = await inbound.check_options(backend, options)
    except InvalidRequestError as error:  # Sent as an event, since clients show no refusal's body.
        await _close_with(socket, error, status.WS_1008_POLICY_VIOLATION)
        return
    outbox = Outbox()
    async with open_session(backend, inbound.session_config(options), outbox) as session:
        handler = inbound.ClientEventHandler(backend, session, options, outbox)
        outbox.send(handler.created_event(notices))
        await exchange(socket, handler, outbox.messages)


async def _join_call(socket: WebSocket, call_id: str) -> None:
    """A sideband: it gets a WebRTC call's events, and may send its own."""
    call = socket.state.backend.calls.find(call_id, socket.state.grant)
    if not (call and call.sideband):
        message = "This gateway holds no such call. A sideband must reach the one that answered."
        raise NotFoundError(message, param="call_id", code="call_not_found")
    await _accept(socket)

    async def serve(sideband: Coroutine[Any, Any, None]) -> None:
        await race(sideband, call.wait())
        await socket.close()

    await _while_authorised(socket, serve(call.sideband(socket)))


async def exchange(
    socket: WebSocket, handler: inbound.ClientEventHandler, messages: Channel[str]
) -> None:
    """Pass events both ways, until the client's leaving raises `WebSocketDisconnect`."""
    inbox = Channel[bytes]()
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(_send(socket, messages))
        tasks.create_task(handler.handle_all(inbox, messages))
        await _receive(socket, inbox)


async def _receive(socket: WebSocket, inbox: Channel[bytes]) -> NoReturn:
    """Read ahead of the session, so that a backlog hides neither a ping nor a hang-up."""
    while (message := await socket.receive())["type"] == "websocket.receive":
        inbox.put(message.get("bytes") or (message.get("text") or "").encode())
        await inbox.drain(inbound.MAX_UNHANDLED_BYTES)
    raise WebSocketDisconnect


async def _send(socket: WebSocket, messages: Channel[str]) -> None:
    async for message in messages:
        await socket.send_text(message)


def query_settings(request: HTTPConnection) -> Json:
    intent, model = request.query_params.get("intent"), request.query_params.get("model")
    if intent and intent not in _INTENTS:
        raise InvalidRequestError(describe_unknown("intent", intent, _INTENTS), param="intent")
    return {name: value for name, value in (("type", intent), ("model", model)) if value}
