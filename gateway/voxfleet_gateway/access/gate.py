"""The checks that every request and socket passes, in order.

It leaves `state.backend`, which is the fleet as the caller's key sees it, and `state.grant`.
"""

import contextlib
import re
from collections.abc import Callable

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from voxfleet_gateway.access.admission import Admission
from voxfleet_gateway.access.sites import check_host, check_origin
from voxfleet_gateway.backend import Backend
from voxfleet_shared.connections import ADMITTED
from voxfleet_shared.telemetry.errand import Errand

_PUBLIC = ("/", "/healthz", "/readyz", "/metrics", "/openapi.json", "/favicon.ico")
_DOWNLOAD = re.compile(r"/v1/audio/embeddings/.+|/v1/jobs/.+/result")
_CANCEL = re.compile(r"/v1/jobs/[^/]+/cancel")
_ENDINGS = ("http.disconnect", "websocket.disconnect", "websocket.close")


class Gate:
    def __init__(self, app: ASGIApp, backend: Backend) -> None:
        self._app = app
        self._backend = backend
        self._admission = Admission(backend.settings)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection, keyring = HTTPConnection(scope), self._backend.keyring
        check_host(connection.headers, self._backend.settings, keyring.has_keys)
        check_origin(connection.headers, self._backend.settings)
        connection.state.backend = self._backend
        with contextlib.ExitStack() as stack:
            if not _is_public(scope):
                grant = connection.state.grant = await keyring.grant_for(connection)
                backend = connection.state.backend = self._backend.by_key[grant.key]
                address = connection.client.host if connection.client else ""
                caller = Errand.current().caller = grant.key if keyring.has_keys else address
                if kind := _kind_of_work(scope):
                    stack.enter_context(self._admission.seat(kind, caller, backend.settings))
                    scope["state"][ADMITTED] = True
            await self._app(scope, *_noticing_the_end(receive, send, stack.close))


def _noticing_the_end(
    receive: Receive, send: Send, on_end: Callable[[], None]
) -> tuple[Receive, Send]:
    """A caller's next request may arrive while the last is being cleared up, and needs its seat."""

    def notice(message: Message) -> Message:
        is_last_part = message["type"] == "http.response.body" and not message.get("more_body")
        if is_last_part or message["type"] in _ENDINGS:
            on_end()
        return message

    async def receiving() -> Message:
        return notice(await receive())

    async def sending(message: Message) -> None:
        await send(message)
        notice(message)

    return receiving, sending


def _is_public(scope: Scope) -> bool:
    is_listed = scope["path"] in _PUBLIC or scope["path"].startswith("/console/")
    return is_listed and scope.get("method") in ("GET", "HEAD")


def _kind_of_work(scope: Scope) -> str | None:
    """Looking and cancelling take no seat, so they still work in an overload."""
    if scope["type"] == "websocket":
        return "sessions"
    is_work = scope["method"] in ("POST", "PATCH") or _DOWNLOAD.fullmatch(scope["path"])
    return "requests" if is_work and not _CANCEL.fullmatch(scope["path"]) else None
