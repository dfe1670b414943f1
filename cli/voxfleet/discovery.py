"""Finds the fleet that is running on this machine.

`serve` locks a file in the data folder for as long as it lives, and writes its address there once
it is ready. A file that nobody has locked is stale.
"""

import asyncio
import contextlib
import fcntl
import logging
from collections.abc import Callable, Iterator
from typing import IO, Any
from urllib.parse import urlsplit

import httpx2

from voxfleet_shared.config import Settings
from voxfleet_shared.errors import SetupError
from voxfleet_shared.serving import local_url

log = logging.getLogger(__name__)

_ADDRESS_FILE = "fleet.url"
_STARTING = ""
_LONGEST_SILENCE_S = 600
"""A request may wait minutes for a worker or a large copy, but a frozen gateway never answers."""


@contextlib.contextmanager
def advertising(settings: Settings) -> Iterator[Callable[[str], None]]:
    """Gives a function that publishes the address, unless another fleet was here first."""
    try:
        settings.data_dir.mkdir(parents=True, exist_ok=True)
        file = (settings.data_dir / _ADDRESS_FILE).open("ab", buffering=0)
    except OSError as error:
        raise SetupError(f"cannot write to {settings.data_dir}: {error.strerror}") from None
    with file:
        if first := _lock(file, fcntl.LOCK_EX):
            file.truncate(0)
        yield lambda url: _publish(file, url) if first else None


def is_starting(settings: Settings) -> bool:
    return _advertised(settings) == _STARTING


def client_for(url: str) -> httpx2.AsyncClient:
    is_local = urlsplit(url).hostname in ("127.0.0.1", "::1", "localhost")
    timeout = httpx2.Timeout(_LONGEST_SILENCE_S, connect=10)
    return httpx2.AsyncClient(base_url=url, timeout=timeout, trust_env=not is_local)


async def find_fleet(url: str | None, settings: Settings) -> tuple[str, dict[str, Any]] | None:
    """The fleet's address and description. One that is starting is waited for."""
    if url:
        url = url if "://" in url else f"http://{url}"
        url = url.rstrip("/").removesuffix("/v1")
        if not (fleet := await _describe(url)):
            raise SetupError(f"no fleet answers at {url}")
        return url, fleet
    while is_starting(settings):  # noqa: ASYNC110 - a file has no event to wait on
        await asyncio.sleep(0.2)
    configured = local_url(settings.host, settings.port) if settings.port else None
    candidate = _advertised(settings) or configured
    fleet = await _describe(candidate) if candidate else None
    return (candidate, fleet) if candidate and fleet else None


def _advertised(settings: Settings) -> str | None:
    with contextlib.suppress(OSError), (settings.data_dir / _ADDRESS_FILE).open() as file:
        if not _lock(file, fcntl.LOCK_SH):
            return file.read().strip()
    return None


def _publish(file: IO[bytes], url: str) -> None:
    try:
        file.write(f"{url}\n".encode())
    except OSError as error:  # On a full disk, the fleet must still hand over its jobs' results.
        fcntl.flock(file, fcntl.LOCK_UN)  # Or it would seem to be starting for ever.
        log.warning("cannot write %s, so commands may need --url: %s", file.name, error.strerror)


def _lock(file: IO[Any], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


async def _describe(url: str) -> dict[str, Any] | None:
    with contextlib.suppress(httpx2.HTTPError, httpx2.InvalidURL, ValueError):
        async with client_for(url) as client:
            body = (await client.get("/v1/fleet", timeout=10)).json()
        if isinstance(body, dict) and "workers" in body:
            return body
    return None
