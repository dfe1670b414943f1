"""The checks that every request and socket passes, in order.

It leaves `state.backend`, which is the fleet as the caller's key sees it, and `state.grant`.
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

from voxfleet_gateway.api.middleware.rate_limit import RateLimiter
from voxfleet_gateway.backend import Backend
from voxfleet_shared.config import Settings
from voxfleet_shared.connections import ADMITTED
from voxfleet_shared.errors import ForbiddenError
from voxfleet_shared.telemetry.context import RequestContext

_PUBLIC = ("/", "/healthz", "/readyz", "/metrics", "/openapi.json", "/favicon.ico")
_DOWNLOAD = re.compile(r"/v1/audio/embeddings/.+|/v1/jobs/.+/result")
_CANCEL = re.compile(r"/v1/jobs/[^/]+/cancel")
_ENDINGS = ("http.disconnect", "websocket.disconnect", "websocket.close")


class AuthMiddleware:
    def __init__(self, app: ASGIApp, backend: Backend) -> None:
        self._app = app
        self._backend = backend
        self._admission = RateLimiter(backend.settings)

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
                caller = RequestContext.current().caller = (
                    grant.key if keyring.has_keys else address
                )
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


_PRIVATE_ENDINGS = (".localhost", ".local", ".internal", ".svc")


def check_host(headers: Headers, settings: Settings, has_keys: bool) -> None:
    """A stranger can point a public name at this machine, but has no key to use there."""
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
    """CORS only hides the reply: any page may post a form, or open a socket."""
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
    """Nobody can register it."""
    with contextlib.suppress(ValueError):
        return bool(ipaddress.ip_address(name))
    return "." not in name or name.endswith(_PRIVATE_ENDINGS)
