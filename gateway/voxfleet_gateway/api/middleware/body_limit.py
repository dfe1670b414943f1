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
        json_mb = _MAX_FULL_SIZE_BODIES * settings.max_json_mb
        self._json = MemoryBudget(json_mb, "JSON", "max_json_mb")
        self._audio = MemoryBudget(_MAX_DECODED_MB, "clips", "decoded_audio")
        self._uploads_mb: Counter[str] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        backend: Backend = scope["state"]["backend"]
        headers, settings = Headers(scope=scope), backend.settings
        is_upload, received, is_complete = is_multipart(headers), 0, False
        _check_size(int(headers.get("content-length", 0)), is_upload, settings)

        async def limited_receive() -> Message:
            nonlocal received, is_complete
            if is_complete:  # Only a disconnection is left to wait for.
                return await receive()
            message = await _receive_within(receive, settings.stall_timeout_s)
            size, is_complete = len(message.get("body", b"")), not message.get("more_body")
            before, received = received, received + size
            _check_size(received, is_upload, settings)
            if not is_upload:
                hold_json(size)
            elif grown_mb := received // MB - before // MB:  # The first megabyte stays in memory.
                await self._hold_upload(backend, grown_mb, held)
            return message

        with contextlib.ExitStack() as held:
            hold_json = self._json.account(held)
            scope["state"]["hold_audio"] = self._audio.account(held)
            scope["state"]["hold_upload"] = lambda mb: self._hold_upload(backend, mb, held)
            return await self._app(scope, limited_receive, send)

    async def _hold_upload(self, backend: Backend, mb: int, held: contextlib.ExitStack) -> None:
        """Temporary files count apart from stored data, so a key at its quota can transcribe."""
        max_mb = max(backend.settings.max_storage_mb, backend.settings.max_upload_mb)
        self._uploads_mb[backend.key] += mb
        held.callback(self._uploads_mb.subtract, {backend.key: mb})
        if self._uploads_mb[backend.key] > max_mb:
            raise RateLimitError(f"A key's uploads may take {max_mb} MB", "max_storage_mb")
        await asyncio.to_thread(backend.volume.check_temp_space, mb * MB)


async def _receive_within(receive: Receive, timeout_s: float) -> Message:
    started = time.monotonic()
    try:
        async with asyncio.timeout(timeout_s):
            message = await receive()
    except TimeoutError:
        cause = f"The body stopped coming for {timeout_s:g} s (stall_timeout_s)."
        raise RequestTimeoutError(cause) from None
    RequestContext.current().seconds["upload"] += time.monotonic() - started
    return message


def _check_size(size: int, is_upload: bool, settings: Settings) -> None:
    setting, megabytes = "max_upload_mb", settings.max_upload_mb
    if not is_upload and settings.max_json_mb < megabytes:
        setting, megabytes = "max_json_mb; a multipart upload may be larger", settings.max_json_mb
    if size > megabytes * MB + _FRAMING_BYTES:
        raise too_large(setting, megabytes)
