"""Sends one recording to a fleet."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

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


async def _read(
    response: httpx2.Response,
    on_progress: Callable[[float], None],
    on_warning: Callable[[str], None],
) -> Result:
    content_type = response.headers.get("content-type", "")
    if not content_type.startswith("text/event-stream"):
        await response.aread()
        body: Result = response.json() if "json" in content_type else response.text
        if response.is_success:
            return body
        error = body.get("error", {}) if isinstance(body, dict) else {}
        raise VoxfleetError(error.get("message", f"the fleet answered {response.status_code}"))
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
