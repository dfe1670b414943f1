"""Limits on a body's size, on how long it may stall, and on requests' memory and threads."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from typing import TypeVar
from weakref import WeakValueDictionary

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from voxfleet_gateway.access.seats import Seats
from voxfleet_shared.config import Settings
from voxfleet_shared.errors import BusyError, StalledError, TooLargeError
from voxfleet_shared.telemetry.errand import Errand

T = TypeVar("T")

MB = 1 << 20

_FRAMING_BYTES = 1 << 16
"""So that a file of just the limit fits, with its fields."""
_LARGEST_BODIES_HELD = 4
_DECODED_MB = 1024
_INLINE_BYTES = 32 << 10
"""Less than this is dealt with in about the time that it takes to hand it to a thread."""

_threads: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


async def offload(size_bytes: int, work: Callable[[], T]) -> T:
    """Work on a large input gets a thread. Each caller has one, so that none can take them all."""
    if size_bytes < _INLINE_BYTES:
        return work()
    async with _threads.setdefault(Errand.current().caller, asyncio.Lock()):
        return await asyncio.to_thread(work)


def too_large(setting: str, megabytes: int) -> TooLargeError:
    return TooLargeError(f"The request is too large: the limit is {megabytes} MB ({setting}).")


def is_multipart(headers: Headers) -> bool:
    return headers.get("content-type", "").lower().startswith("multipart/form-data")


class MemoryBudget:
    """What requests hold of one kind of data. It counts whole megabytes, so small ones are free."""

    def __init__(self, megabytes: int, kind: str, limit: str) -> None:
        self._megabytes = Seats(megabytes)
        self._message, self._limit = f"This gateway holds {megabytes} MB of {kind} at once", limit

    def account(self, held: contextlib.ExitStack) -> Callable[[int], None]:
        """A function that takes more bytes for one request, until `held` closes."""
        total = 0

        def take(size_bytes: int) -> None:
            nonlocal total
            before, total, caller = total, total + size_bytes, Errand.current().caller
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
        Errand.current().seconds["upload"] += time.monotonic() - started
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
