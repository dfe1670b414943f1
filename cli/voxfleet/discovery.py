"""Finds the fleet that is running on this machine."""

import contextlib
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

import httpx2

from voxfleet_shared.config import Settings
from voxfleet_shared.errors import SetupError
from voxfleet_shared.serving import local_url

_ADDRESS_FILE = "fleet.url"


@contextlib.contextmanager
def advertised(settings: Settings, url: str) -> Iterator[None]:
    """Let other commands find a fleet that is on a port of its own choosing."""
    path = settings.data_dir / _ADDRESS_FILE
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(url)
    except OSError as error:
        raise SetupError(f"cannot write to data_dir {path.parent}: {error.strerror}") from None
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            if path.read_text() == url:
                path.unlink()


def client_for(url: str) -> httpx2.AsyncClient:
    is_local = urlsplit(url).hostname in ("127.0.0.1", "::1", "localhost")
    timeout = httpx2.Timeout(None, connect=10)
    return httpx2.AsyncClient(base_url=url, timeout=timeout, trust_env=not is_local)


async def find_fleet(url: str | None, settings: Settings) -> tuple[str, dict[str, Any]] | None:
    """The fleet's address and its description. A `url` that was given must answer."""
    if url:
        url = url if "://" in url else f"http://{url}"
        url = url.rstrip("/").removesuffix("/v1")
        if not (fleet := await _describe(url)):
            raise SetupError(f"no fleet answers at {url}")
        return url, fleet
    candidates = [local_url(settings.host, settings.port)] if settings.port else []
    with contextlib.suppress(OSError):
        candidates.insert(0, (settings.data_dir / _ADDRESS_FILE).read_text())
    for candidate in dict.fromkeys(candidates):
        if fleet := await _describe(candidate):
            return candidate, fleet
    return None


async def _describe(url: str) -> dict[str, Any] | None:
    with contextlib.suppress(httpx2.HTTPError, httpx2.InvalidURL, ValueError):
        async with client_for(url) as client:
            body = (await client.get("/v1/fleet", timeout=10)).json()
        if isinstance(body, dict) and "workers" in body:
            return body
    return None
