"""Limits the temporary files that multipart uploads are kept in while their requests last."""

import asyncio
from collections import Counter

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from voxfleet_gateway.backend import Backend
from voxfleet_gateway.routes.limits import is_multipart
from voxfleet_gateway.storage.volume import MB
from voxfleet_shared.errors import BusyError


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
