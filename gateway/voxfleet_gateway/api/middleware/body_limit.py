"""Limits on a body's size, on how long it may stall, and on requests' memory and threads."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Callable

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from voxfleet_gateway.api.bodies import is_multipart, too_large
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.limits import MB, ConcurrencyLimiter
from voxfleet_shared.config import Settings
from voxfleet_shared.errors import BusyError, StalledError
from voxfleet_shared.telemetry.context import RequestContext

_FRAMING_BYTES = 1 << 16
"""So that a file of just the limit fits, with its fields."""
_LARGEST_BODIES_HELD = 4
_DECODED_MB = 1024


class MemoryBudget:
    """What requests hold of one kind of data. It counts whole megabytes, so small ones are free."""

    def __init__(self, megabytes: int, kind: str, limit: str) -> None:
        self._megabytes = ConcurrencyLimiter(megabytes)
        self._message, self._limit = f"This gateway holds {megabytes} MB of {kind} at once", limit

    def account(self, held: contextlib.ExitStack) -> Callable[[int], None]:
        """A function that takes more bytes for one request, until `held` closes."""
        total = 0

        def take(size_bytes: int) -> None:
            nonlocal total
            before, total, caller = total, total + size_bytes, RequestContext.current().caller
            for _ in range(total // MB - before // MB):
                if not self._megabytes.has_room_for(caller):
                    raise BusyError(self._message, self._limit)
                held.enter_context(self._megabytes.taken_by(caller))

        return take


class BodyLimit:
    """It leaves `state.hold_audio`, since a few kilobytes of a body can decode to 100 MB."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._json = MemoryBudget(
            _LARGEST_BODIES_HELD * settings.max_json_mb, "JSON", "max_json_mb"
        )
        self._audio = MemoryBudget(_DECODED_MB, "clips", "decoded_audio")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        body = _Body(Headers(scope=scope), scope["state"]["backend"].settings, receive)
        with contextlib.ExitStack() as held:
            hold_json = self._json.account(held)
            scope["state"]["hold_audio"] = self._audio.account(held)

            async def receiving() -> Message:
                message = await body.receive()
                hold_json(0 if body.is_multipart else len(message.get("body", b"")))
                return message

            return await self._app(scope, receiving, send)


class _Body:
    def __init__(self, headers: Headers, settings: Settings, receive: Receive) -> None:
        self.bytes = 0
        self.settings = settings
        self.is_multipart = is_multipart(headers)
        self._receive = receive
        self._is_whole = False
        self._check_size(int(headers.get("content-length", 0)))

    async def receive(self) -> Message:
        if self._is_whole:  # Only a disconnection is left to wait for.
            return await self._receive()
        started, patience_s = time.monotonic(), self.settings.stall_timeout_s
        try:
            async with asyncio.timeout(patience_s):
                message = await self._receive()
        except TimeoutError:
            raise StalledError(
                f"The body stopped coming for {patience_s:g} s (stall_timeout_s)."
            ) from None
        RequestContext.current().seconds["upload"] += time.monotonic() - started
        self._is_whole = not message.get("more_body")
        self.bytes += len(message.get("body", b""))
        self._check_size(self.bytes)
        return message

    def _check_size(self, size: int) -> None:
        setting, megabytes = "max_upload_mb", self.settings.max_upload_mb
        if not self.is_multipart and self.settings.max_json_mb < megabytes:
            setting = "max_json_mb; a multipart upload may be larger"
            megabytes = self.settings.max_json_mb
        if size > megabytes * MB + _FRAMING_BYTES:
            raise too_large(setting, megabytes)


class UploadRoom:
    """They count apart from what is stored, so that a key at its quota can still transcribe."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._held_mb: Counter[str] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not is_multipart(Headers(scope=scope)):
            return await self._app(scope, receive, send)
        backend: Backend = scope["state"]["backend"]
        most_mb = max(backend.settings.max_storage_mb, backend.settings.max_upload_mb)
        received = 0

        async def counting() -> Message:
            nonlocal received
            message, before = await receive(), received
            received += len(message.get("body", b""))
            if grown_mb := received // MB - before // MB:  # The first megabyte stays in memory.
                self._held_mb[backend.key] += grown_mb
                if self._held_mb[backend.key] > most_mb:
                    raise BusyError(f"A key's uploads may take {most_mb} MB", "max_storage_mb")
                await asyncio.to_thread(backend.volume.check_temporary_room, grown_mb * MB)
            return message

        try:
            return await self._app(scope, counting, send)
        finally:
            self._held_mb[backend.key] -= received // MB
