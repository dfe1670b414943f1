"""Limits on a request body's size and stalls, and on the memory and disk that bodies take."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Callable

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from voxfleet_gateway.api.bodies import is_multipart, too_large
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.limits import ConcurrencyLimiter
from voxfleet_shared.config import MB, Settings
from voxfleet_shared.errors import RateLimitError, RequestTimeoutError
from voxfleet_shared.telemetry.context import RequestContext

_FRAMING_BYTES = 1 << 16
"""An allowance for multipart framing and fields, so that a file exactly at the limit fits."""
_MAX_FULL_SIZE_BODIES = 4
_MAX_DECODED_MB = 1024


class MemoryBudget:
    """Limits one kind of data across requests. It counts whole MB, so small requests are free."""

    def __init__(self, megabytes: int, kind: str, limit: str) -> None:
        self._megabytes = ConcurrencyLimiter(megabytes)
        self._message, self._limit = f"This gateway holds {megabytes} MB of {kind} at once", limit

    def account(self, held: contextlib.ExitStack) -> Callable[[int], None]:
        """Return a function that reserves more bytes for one request, until `held` closes."""
        total = 0

        def reserve(size_bytes: int) -> None:
            nonlocal total
            before, total, caller = total, total + size_bytes, RequestContext.current().caller
            for _ in range(total // MB - before // MB):
                if not self._megabytes.can_acquire(caller):
                    raise RateLimitError(self._message, self._limit)
                held.enter_context(self._megabytes.acquire(caller))

        return reserve


class BodyLimitMiddleware:
    """Routes get `state.hold_audio` too, since a few kilobytes of a body can decode to 100 MB."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._json = MemoryBudget(
            _MAX_FULL_SIZE_BODIES * settings.max_json_mb, "JSON", "max_json_mb"
        )
        self._audio = MemoryBudget(_MAX_DECODED_MB, "clips", "decoded_audio")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        body = _LimitedBody(Headers(scope=scope), scope["state"]["backend"].settings, receive)
        with contextlib.ExitStack() as held:
            hold_json = self._json.account(held)
            scope["state"]["hold_audio"] = self._audio.account(held)

            async def limited_receive() -> Message:
                message = await body.receive()
                hold_json(0 if body.is_multipart else len(message.get("body", b"")))
                return message

            return await self._app(scope, limited_receive, send)


class _LimitedBody:
    def __init__(self, headers: Headers, settings: Settings, receive: Receive) -> None:
        self.bytes = 0
        self.settings = settings
        self.is_multipart = is_multipart(headers)
        self._receive = receive
        self._is_complete = False
        self._check_size(int(headers.get("content-length", 0)))

    async def receive(self) -> Message:
        if self._is_complete:  # Only a disconnection is left to wait for.
            return await self._receive()
        started, timeout_s = time.monotonic(), self.settings.stall_timeout_s
        try:
            async with asyncio.timeout(timeout_s):
                message = await self._receive()
        except TimeoutError:
            raise RequestTimeoutError(
                f"The body stopped coming for {timeout_s:g} s (stall_timeout_s)."
            ) from None
        RequestContext.current().seconds["upload"] += time.monotonic() - started
        self._is_complete = not message.get("more_body")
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


class UploadLimitMiddleware:
    """Limits the temporary files of uploads.

    They count separately from stored data, so that a key at its quota can still transcribe.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._held_mb: Counter[str] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not is_multipart(Headers(scope=scope)):
            return await self._app(scope, receive, send)
        backend: Backend = scope["state"]["backend"]
        max_mb = max(backend.settings.max_storage_mb, backend.settings.max_upload_mb)
        received = 0

        async def counting_receive() -> Message:
            nonlocal received
            message, before = await receive(), received
            received += len(message.get("body", b""))
            if grown_mb := received // MB - before // MB:  # The first megabyte stays in memory.
                self._held_mb[backend.key] += grown_mb
                if self._held_mb[backend.key] > max_mb:
                    raise RateLimitError(f"A key's uploads may take {max_mb} MB", "max_storage_mb")
                await asyncio.to_thread(backend.volume.check_temp_space, grown_mb * MB)
            return message

        try:
            return await self._app(scope, counting_receive, send)
        finally:
            self._held_mb[backend.key] -= received // MB
