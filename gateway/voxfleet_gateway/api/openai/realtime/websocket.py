"""WebSocket /v1/realtime: the handshake, and the flow of messages in both directions."""

import asyncio
import contextlib
from typing import NoReturn

from fastapi import APIRouter, WebSocket, WebSocketDisconnect, status

from voxfleet_gateway.api.openai.realtime import inbound
from voxfleet_gateway.api.openai.realtime.outbound import Outbox, error_event, serialise
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.schemas.json_parsing import Json
from voxfleet_gateway.schemas.realtime_options import SessionOptions
from voxfleet_gateway.session.context import Channel
from voxfleet_gateway.session.session import open_session
from voxfleet_shared.errors import InvalidRequestError, RateLimitError
from voxfleet_shared.validation import describe_unknown

router = APIRouter()

_SUBPROTOCOL = "realtime"
_INTENTS = ("realtime", "transcription")
_MAX_UNSENT_BYTES = 16 << 20
_MAX_UNHANDLED_BYTES = 32 << 20


@router.websocket("/v1/realtime")
async def realtime(socket: WebSocket) -> None:
    settings = _query_settings(socket) | socket.state.grant.session
    await _accept(socket)
    try:
        await _run_call(socket, socket.state.backend, settings)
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


async def _run_call(socket: WebSocket, backend: Backend, settings: Json) -> None:
    try:
        options = SessionOptions().merge(settings)
        notices = await inbound.check_options(backend, options)
    except InvalidRequestError as error:  # Sent as an event, since clients show no refusal's body.
        await _close_with(socket, error, status.WS_1008_POLICY_VIOLATION)
        return
    inbox, outbox = Channel[bytes](), Outbox()
    async with (
        open_session(backend, inbound.session_config(options), outbox) as session,
        asyncio.TaskGroup() as tasks,
    ):
        handler = inbound.ClientEventHandler(backend, session, options, outbox)
        handler.send_created(notices)
        tasks.create_task(_send(socket, outbox))
        tasks.create_task(_handle(handler, inbox, outbox))
        await _receive(socket, inbox)


async def _receive(socket: WebSocket, inbox: Channel[bytes]) -> NoReturn:
    """Read ahead of the session, so that a backlog hides neither a ping nor a hang-up."""
    while (message := await socket.receive())["type"] == "websocket.receive":
        inbox.put(message.get("bytes") or (message.get("text") or "").encode())
        await inbox.drain(_MAX_UNHANDLED_BYTES)
    raise WebSocketDisconnect


async def _handle(
    handler: inbound.ClientEventHandler, inbox: Channel[bytes], outbox: Outbox
) -> None:
    while True:
        await handler.handle(await anext(inbox))
        await outbox.messages.drain(_MAX_UNSENT_BYTES)
        await asyncio.sleep(0)  # A client with many events queued must not hold up the others.


async def _send(socket: WebSocket, outbox: Outbox) -> None:
    async for message in outbox.messages:
        await socket.send_text(message)


def _query_settings(socket: WebSocket) -> Json:
    intent, model = socket.query_params.get("intent"), socket.query_params.get("model")
    if intent and intent not in _INTENTS:
        raise InvalidRequestError(describe_unknown("intent", intent, _INTENTS), param="intent")
    return {name: value for name, value in (("type", intent), ("model", model)) if value}
