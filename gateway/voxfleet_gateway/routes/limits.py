"""Refuses a body that is too large, as soon as that is known."""

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from voxfleet_shared.config import Settings
from voxfleet_shared.errors import TooLargeError

MB = 1 << 20

_FRAMING_BYTES = 1 << 16
"""So that a file of just the limit fits, with its fields."""


def too_large(setting: str, megabytes: int) -> TooLargeError:
    return TooLargeError(f"The request is too large: the limit is {megabytes} MB ({setting}).")


class BodyLimit:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._settings = settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        setting, megabytes = self._limit_for(headers.get("content-type", ""))
        room = megabytes * MB + _FRAMING_BYTES
        if int(headers.get("content-length", 0)) > room:
            raise too_large(setting, megabytes)

        async def counted() -> Message:
            nonlocal room
            message = await receive()
            room -= len(message.get("body", b""))
            if room < 0:
                raise too_large(setting, megabytes)
            return message

        return await self._app(scope, counted, send)

    def _limit_for(self, content_type: str) -> tuple[str, int]:
        upload, in_memory = self._settings.max_upload_mb, self._settings.max_json_mb
        if content_type.lower().startswith("multipart/form-data") or upload <= in_memory:
            return "max_upload_mb", upload
        return "max_json_mb; a multipart upload may be larger", in_memory
