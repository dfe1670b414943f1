"""Finds the fleet that is running on this machine.

`serve` locks a file in the data folder for as long as it lives, and writes its address there once
it is ready. A file that nobody has locked is stale.
"""

import asyncio
import contextlib
import fcntl
import logging
from collections.abc import Callable, Iterator
from http import HTTPStatus
from typing import IO, Any

import httpx2
from pydantic import SecretStr

from voxfleet.client import FleetClient, response_error
from voxfleet_shared.config import Settings
from voxfleet_shared.errors import SetupError
from voxfleet_shared.serving import local_url

log = logging.getLogger(__name__)

_ADDRESS_FILE = "fleet.url"
_STARTING = ""
_REFUSAL_STATUSES = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.TOO_MANY_REQUESTS)
_PROBE_ERRORS = (httpx2.HTTPError, httpx2.InvalidURL, TimeoutError, ValueError)
_PROBE_TIMEOUT_S = 10


@contextlib.contextmanager
def advertising(settings: Settings) -> Iterator[Callable[[str], None]]:
    """Yield a function that publishes the address, unless another fleet holds the lock."""
    try:
        settings.data_dir.mkdir(parents=True, exist_ok=True)
        file = (settings.data_dir / _ADDRESS_FILE).open("ab", buffering=0)
    except OSError as error:
        raise SetupError(f"cannot write to {settings.data_dir}: {error.strerror}") from None
    with file:
        if has_lock := _try_lock(file, fcntl.LOCK_EX):
            file.truncate(0)
        yield lambda url: _publish(file, url) if has_lock else None


def is_starting(settings: Settings) -> bool:
    return _read_address(settings) == _STARTING


async def find_fleet(url: str | None, settings: Settings) -> tuple[str, dict[str, Any]] | None:
    """Return the fleet's address and description, waiting for one that is still starting."""
    if url:
        url = url if "://" in url else f"http://{url}"
        url = url.rstrip("/").removesuffix("/v1")
        if not (fleet := await _describe(url, settings.api_key)):
            raise SetupError(f"no fleet answers at {url}")
        return url, fleet
    while is_starting(settings):  # noqa: ASYNC110 - a file has no event to wait on
        await asyncio.sleep(0.2)
    candidate = _read_address(settings) or await _probe_configured_port(settings)
    fleet = await _describe(candidate, settings.api_key) if candidate else None
    return (candidate, fleet) if candidate and fleet else None


async def require_fleet(url: str | None, settings: Settings) -> tuple[str, dict[str, Any]]:
    if not (found := await find_fleet(url, settings)):
        raise SetupError("no fleet is running here; start one with 'voxfleet serve', or give --url")
    return found


def _read_address(settings: Settings) -> str | None:
    with contextlib.suppress(OSError), (settings.data_dir / _ADDRESS_FILE).open() as file:
        if not _try_lock(file, fcntl.LOCK_SH):
            return file.read().strip()
    return None


def _publish(file: IO[bytes], url: str) -> None:
    try:
        file.write(f"{url}\n".encode())
    except OSError as error:  # On a full disk, the fleet must still hand over its jobs' results.
        fcntl.flock(file, fcntl.LOCK_UN)  # Otherwise it would seem to be starting for ever.
        log.warning("cannot write %s, so commands may need --url: %s", file.name, error.strerror)


def _try_lock(file: IO[Any], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


async def _probe_configured_port(settings: Settings) -> str | None:
    """Any server may have that port, so it must identify as a fleet before it is sent a key."""
    if not settings.port:
        return None
    url = local_url(settings.host, settings.port)
    with contextlib.suppress(*_PROBE_ERRORS):
        async with FleetClient(url) as client, asyncio.timeout(_PROBE_TIMEOUT_S):
            match (await client.get("/openapi.json")).json():
                case {"info": {"title": "voxfleet"}}:
                    return url
    return None


async def _describe(url: str, key: SecretStr | None) -> dict[str, Any] | None:
    with contextlib.suppress(*_PROBE_ERRORS):
        async with FleetClient(url, key) as client:
            response = await client.get("/v1/fleet", timeout=_PROBE_TIMEOUT_S)
        if response.status_code in _REFUSAL_STATUSES:
            raise response_error(response)
        if isinstance(body := response.json(), dict) and "workers" in body:
            return body
    return None
