"""Tells a download that arrived whole from one that was partial or broke off."""

import asyncio
from collections.abc import Callable

from fastapi import Request, Response
from starlette.types import Message, Receive, Scope, Send

from voxfleet_shared.connections import RECEIPT


class Download(Response):
    """Sends `response`, and calls `on_whole` in a thread if all `size` bytes of its content went.

    That returns how to take it back, for when the client turns out to have left some unread.
    """

    def __init__(
        self, response: Response, size: int, on_whole: Callable[[], Callable[[], None]]
    ) -> None:
        super().__init__()
        self._response, self._size, self._on_whole = response, size, on_whole

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        sent, is_content, is_whole = 0, False, False

        async def counting(message: Message) -> None:
            nonlocal sent, is_content, is_whole
            if message["type"] == "http.response.start":
                is_content = self._has_all_content(message)
            elif is_content and not is_whole:
                body = message.get("body", b"")
                sent += len(body)
                if sent == self._size:
                    # The server drops what is sent to a client that has gone, without a word. So
                    # the last byte waits until the rest has left: no client is done before then.
                    for part in (body[:-1], b""):
                        await send({**message, "body": part, "more_body": True})
                    is_whole = not await Request(scope, receive).is_disconnected()
                    message = {**message, "body": body[-1:]}
            await send(message)

        expect_receipt = scope.get("extensions", {}).get(RECEIPT, {}).get("expect")
        receipt: asyncio.Future[bool] | None = expect_receipt() if expect_receipt else None
        await self._response(scope, receive, counting)
        if is_whole:
            undo, loop = await asyncio.to_thread(self._on_whole), asyncio.get_running_loop()
            if receipt:  # Sockets buffer megabytes, so a client may yet leave most of it unread.
                receipt.add_done_callback(
                    lambda it: it.result() or loop.run_in_executor(None, undo)
                )

    def _has_all_content(self, start: Message) -> bool:
        whole_range = f"bytes 0-{self._size - 1}/{self._size}".encode()
        return start["status"] == 200 or (b"content-range", whole_range) in start["headers"]
