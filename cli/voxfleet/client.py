"""Sends one recording to a fleet, or has it speak one text."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import httpx2

from voxfleet_shared.errors import VoxfleetError

Result = str | dict[str, Any]


async def send_recording(
    client: httpx2.AsyncClient,
    route: str,
    path: Path,
    fields: dict[str, Any],
    on_progress: Callable[[float], None],
    on_warning: Callable[[str], None],
) -> Result:
    try:
        with path.open("rb") as file:
            upload = {"file": (f"audio{path.suffix if path.suffix.isascii() else ''}", file)}
            async with client.stream("POST", route, data=fields, files=upload) as response:
                return await _read(response, on_progress, on_warning)
    except httpx2.HTTPError as error:
        raise VoxfleetError(f"lost the connection to the fleet: {error!r}") from None
    except OSError as error:
        raise VoxfleetError(f"cannot read the file: {error.strerror}") from None


async def fetch_speech(
    client: httpx2.AsyncClient, fields: dict[str, Any], file: BinaryIO
) -> list[str]:
    """Returns the codes of any warnings."""
    try:
        async with client.stream("POST", "/v1/audio/speech", json=fields) as response:
            if not response.is_success:
                await response.aread()
                raise refusal(response)
            async for part in response.aiter_bytes():
                file.write(part)
                file.flush()
    except httpx2.HTTPError as error:
        raise VoxfleetError(f"the speech broke off; see the fleet's log: {error!r}") from None
    return list(response.headers.get_list("x-voxfleet-warnings", split_commas=True))


def refusal(response: httpx2.Response) -> VoxfleetError:
    try:
        return VoxfleetError(response.json()["error"]["message"])
    except (KeyError, TypeError, ValueError):
        return VoxfleetError(f"the fleet answered {response.status_code}")


async def _read(
    response: httpx2.Response,
    on_progress: Callable[[float], None],
    on_warning: Callable[[str], None],
) -> Result:
    content_type = response.headers.get("content-type", "")
    if not content_type.startswith("text/event-stream"):
        await response.aread()
        if not response.is_success:
            raise refusal(response)
        body: Result = response.json() if "json" in content_type else response.text
        return body
    async for line in response.aiter_lines():
        event = json.loads(line.removeprefix("data: ")) if line.startswith("data: ") else {}
        if "error" in event:
            raise VoxfleetError(event["error"]["message"])
        if event.get("progress"):
            on_progress(event["progress"])
        for warning in event.get("warnings", ()):
            on_warning(warning["message"])
        if "result" in event:
            result: Result = event["result"]
            return result
    raise VoxfleetError("the fleet ended its reply early")
