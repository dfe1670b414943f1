"""The HTTP client for a fleet: it sends the API key, retries after a 429, and reads errors."""

import asyncio
import json
import time
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

import httpx2
from pydantic import SecretStr

from voxfleet import print_status
from voxfleet_shared.errors import VoxfleetError

_READ_TIMEOUT_S = 600
"""A request may wait minutes for a worker or a large copy, but a frozen gateway never answers."""
_RETRY_DEADLINE_S = 600
_KEY_SOURCES = "--api-key, VOXFLEET_API_KEY, or api_key in the config file"


def client_options(url: str, key: SecretStr | None) -> dict[str, Any]:
    return {
        "base_url": url,
        "headers": {"authorization": f"Bearer {key.get_secret_value()}"} if key else {},
        "timeout": httpx2.Timeout(_READ_TIMEOUT_S, connect=10),
        "trust_env": urlsplit(url).hostname not in ("127.0.0.1", "::1", "localhost"),
    }


class FleetClient(httpx2.AsyncClient):
    def __init__(self, url: str, key: SecretStr | None = None) -> None:
        super().__init__(**client_options(url, key))
        self._was_busy = False

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        """Retry after a 429. Such a request was never started, so it is safe to send again."""
        deadline = time.monotonic() + _RETRY_DEADLINE_S
        while True:
            response = await super().send(request, **options)
            if response.status_code != HTTPStatus.TOO_MANY_REQUESTS:
                return response
            await response.aread()
            if time.monotonic() + (wait_s := retry_after_s(response.headers)) > deadline:
                return response
            if not self._was_busy:
                self._was_busy = True
                print_status(f"Waiting for the fleet: {response_error(response).message}")
            await asyncio.sleep(wait_s)


async def raise_for_error(response: httpx2.Response) -> httpx2.Response:
    if not response.is_success:
        await response.aread()
        raise response_error(response)
    return response


def response_error(response: httpx2.Response) -> VoxfleetError:
    if response.status_code == HTTPStatus.UNAUTHORIZED:
        fleet = f"the fleet at {response.url.netloc.decode()}"
        if "authorization" in response.request.headers:
            return VoxfleetError(f"{fleet} refused the API key; check {_KEY_SOURCES}")
        return VoxfleetError(f"{fleet} needs an API key; give it with {_KEY_SOURCES}")
    default = f"the fleet answered {response.status_code}"
    return VoxfleetError(error_message(response.content, default))


def error_message(body: bytes, default: str) -> str:
    try:
        return str(json.loads(body)["error"]["message"])
    except (KeyError, TypeError, ValueError):
        return default


def retry_after_s(headers: Mapping[str, str]) -> int:
    seconds = headers.get("retry-after", "")
    return max(int(seconds), 1) if seconds.isdecimal() else 1
