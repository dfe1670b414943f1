"""Checks the Host and Origin headers and the API key, then applies concurrency and rate limits.

Routes get `state.backend`, which is the backend scoped to the caller's key, and `state.grant`.
One whose work outlives its request takes over `state.slot`, which releases the concurrency slot.
"""

import contextlib
import fnmatch
import ipaddress
import re
from collections.abc import Callable
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from voxfleet_gateway.backend import Backend
from voxfleet_shared.config import Settings
from voxfleet_shared.connections import ADMITTED
from voxfleet_shared.errors import ForbiddenError
from voxfleet_shared.telemetry.context import RequestContext

_PUBLIC_PATHS = ("/", "/healthz", "/readyz", "/metrics", "/openapi.json", "/favicon.ico")
_DOWNLOAD = re.compile(r"/v1/audio/embeddings/.+|/v1/jobs/.+/(result|audio)")
_CANCEL = re.compile(r"/v1/jobs/[^/]+/cancel|/v1/realtime/calls/[^/]+/hangup")
_PRIVATE_SUFFIXES = (".localhost", ".local", ".internal", ".svc")
_END_MESSAGES = ("http.disconnect", "websocket.disconnect", "websocket.close")


class AuthMiddleware:
    def __init__(self, app: ASGIApp, backend: Backend) -> None:
        self._app = app
        self._backend = backend

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection, keyring = HTTPConnection(scope), self._backend.keyring
        check_host(connection.headers, self._backend.settings, keyring.has_keys)
        check_origin(connection.headers, self._backend.settings)
        connection.state.backend = self._backend
        with contextlib.ExitStack() as stack:
            if not _is_public(scope):
                grant = connection.state.grant = await keyring.authenticate(connection)
                backend = connection.state.backend = self._backend.by_key[grant.key]
                address = connection.client.host if connection.client else ""
                caller = grant.key if keyring.has_keys else address
                RequestContext.current().caller = caller
                if kind := _slot_kind(scope):
                    stack.enter_context(backend.limiter.admit(kind, caller, backend.settings))
                    scope["state"][ADMITTED] = True
                    connection.state.slot = stack
            await self._app(scope, *_watch_for_end(receive, send, stack.close))


def _watch_for_end(
    receive: Receive, send: Send, on_end: Callable[[], None]
) -> tuple[Receive, Send]:
    """Call `on_end` once the reply is complete, or the client has gone.

    The caller's next request may arrive while this one is still being cleaned up, and needs its
    slot.
    """

    def observe(message: Message) -> Message:
        is_last_part = message["type"] == "http.response.body" and not message.get("more_body")
        if is_last_part or message["type"] in _END_MESSAGES:
            on_end()
        return message

    async def watched_receive() -> Message:
        return observe(await receive())

    async def watched_send(message: Message) -> None:
        await send(message)
        observe(message)

    return watched_receive, watched_send


def _is_public(scope: Scope) -> bool:
    is_listed = scope["path"] in _PUBLIC_PATHS or scope["path"].startswith("/console/")
    return is_listed and scope.get("method") in ("GET", "HEAD")


def _slot_kind(scope: Scope) -> str | None:
    """Reads and cancellations take no slot, so they still work during an overload."""
    if scope["type"] == "websocket" or scope["path"] == "/v1/realtime/calls":
        return "sessions"
    is_work = scope["method"] in ("POST", "PATCH") or _DOWNLOAD.fullmatch(scope["path"])
    return "requests" if is_work and not _CANCEL.fullmatch(scope["path"]) else None


def check_host(headers: Headers, settings: Settings, has_keys: bool) -> None:
    """Guard against DNS rebinding. With API keys a rebound page has no key, so it is optional."""
    if has_keys and not settings.allowed_hosts:
        return
    host, allowed = headers.get("host", ""), settings.allowed_hosts
    with contextlib.suppress(ValueError):
        name = (urlsplit(f"//{host}").hostname or "").removesuffix(".")
        if _is_private(name) or any(fnmatch.fnmatchcase(name, each) for each in allowed):
            return
    raise ForbiddenError(
        f"This gateway does not answer to {host[:80]!r}; add the name to allowed_hosts.",
        code="host_not_allowed",
    )


def check_origin(headers: Headers, settings: Settings) -> None:
    """CORS only hides the reply: without this, any page could post a form or open a socket."""
    origin = headers.get("origin")
    if origin is None or {"*", origin.lower()}.intersection(settings.allowed_origins):
        return
    if headers.get("sec-fetch-site") == "same-origin":  # A proxy may have rewritten the host.
        return
    with contextlib.suppress(ValueError):
        if urlsplit(origin).netloc.lower() == headers.get("host", "?").lower():
            return
    raise ForbiddenError(
        f"A page from {origin[:80]!r} may not call this gateway; add it to allowed_origins.",
        code="origin_not_allowed",
    )


def _is_private(name: str) -> bool:
    """Whether the name is an IP address, or one that nobody can register in public DNS."""
    with contextlib.suppress(ValueError):
        return bool(ipaddress.ip_address(name))
    return "." not in name or name.endswith(_PRIVATE_SUFFIXES)
