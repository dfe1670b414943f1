"""Requests that no client library would send."""

import asyncio
import contextlib

import pytest
from websockets import InvalidStatus
from websockets.asyncio.client import connect


@contextlib.asynccontextmanager
async def sending(client, data):
    reader, writer = await asyncio.open_connection(client.base_url.host, client.base_url.port)
    with contextlib.closing(writer):
        writer.write(data.encode())
        async with asyncio.timeout(60):
            yield reader


def head(length, *headers):
    lines = ["POST /v1/audio/speech HTTP/1.1", "host: localhost", f"content-length: {length}"]
    return "\r\n".join([*lines, *headers, "\r\n"])


def open_websocket(client, key=None, **options):
    headers = {"authorization": f"Bearer {key}"} if key else {}
    url = client.base_url.copy_with(scheme="ws", path="/v1/realtime")
    return connect(str(url), additional_headers=headers, proxy=None, **options)


async def refusal(client, key=None, **options):
    with pytest.raises(InvalidStatus) as caught:
        await open_websocket(client, key, **options)
    return caught.value.response
