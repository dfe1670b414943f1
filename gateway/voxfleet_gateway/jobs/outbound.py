"""HTTP requests to URLs that callers choose. Only hosts in `outbound_hosts` are ever reached.

A URL may hold credentials in its user name, its path or its query, so messages name only its host.
This uses httpx's transport without its client, which would log each URL, keep cookies, read proxy
variables and follow redirects unchecked.
"""

import asyncio
import base64
import contextlib
import functools
import ssl
from collections.abc import AsyncIterator, Collection, Mapping

import httpx2

from voxfleet_shared.errors import OutboundError
from voxfleet_shared.outbound import canonical_host

_MAX_REDIRECTS = 5
_CONNECT_TIMEOUT_S = 10
_HEADERS = {"user-agent": "voxfleet", "accept": "*/*", "accept-encoding": "identity"}


def check_url(text: str, hosts: Collection[str], param: str) -> httpx2.URL:
    try:
        url = httpx2.URL(text)
        host = canonical_host(url.raw_host.decode())
        is_valid = url.scheme in ("http", "https") and (url.port is None or 0 < url.port < 1 << 16)
    except (httpx2.InvalidURL, ValueError):
        is_valid = False
    if not is_valid:
        message = f"{param} does not lead to a valid http or https URL."
        raise OutboundError(message, param=param, code="invalid_value")
    if host not in hosts:
        message = f"{param} leads to the host {host!r}, which is not in the setting outbound_hosts."
        raise OutboundError(message, param=param, code="outbound_host_not_allowed")
    return url


@contextlib.asynccontextmanager
async def open_url(
    text: str,
    hosts: Collection[str],
    param: str,
    body: bytes | None = None,
    headers: Mapping[str, str] = {},
) -> AsyncIterator[httpx2.Response]:
    """GET the URL, or POST `body`, and yield the unread response. It has no time limit."""
    url = check_url(text, hosts, param)
    logins: dict[tuple[str, bytes], dict[str, str]] = {}
    """By origin, so that a redirect takes no password to another."""
    try:
        async with httpx2.AsyncHTTPTransport(await asyncio.to_thread(_tls_context)) as transport:
            for _ in range(_MAX_REDIRECTS + 1):
                if url.userinfo:
                    login = base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
                    logins[url.scheme, url.netloc] = {"authorization": f"Basic {login}"}
                request = httpx2.Request(
                    "GET" if body is None else "POST",
                    url,
                    headers={**_HEADERS, **headers, **logins.get((url.scheme, url.netloc), {})},
                    content=body,
                    extensions={"timeout": {"connect": _CONNECT_TIMEOUT_S}},
                )
                async with contextlib.aclosing(await transport.handle_async_request(request)) as it:
                    # After a 303 the body may not be sent again.
                    if not it.has_redirect_location or (body and it.status_code == 303):
                        yield it
                        return
                    url = _redirected(url, it.headers["location"], hosts, param)
    except httpx2.TransportError as error:
        raise OutboundError(f"{host_of(url)} {_describe(error)}.", param=param) from None
    raise OutboundError(f"{param} redirects more than {_MAX_REDIRECTS} times.", param=param)


def host_of(url: httpx2.URL) -> str:
    """With its port, if it has one."""
    return url.netloc.decode()


def _redirected(url: httpx2.URL, location: str, hosts: Collection[str], param: str) -> httpx2.URL:
    joined = ""
    with contextlib.suppress(httpx2.InvalidURL, ValueError):
        joined = str(url.join(location))
    target = check_url(joined, hosts, param)
    if (url.scheme, target.scheme) == ("https", "http"):
        raise OutboundError(f"{param} redirects from https to http.", param=param)
    return target


def _describe(error: httpx2.TransportError) -> str:
    """Only a failure to connect is quoted, since a later one may quote what the server sent."""
    if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout):
        return f"cannot be reached: {str(error).rstrip('.') or 'no answer'}"
    return f"broke the connection, or sent no valid HTTP ({type(error).__name__})"


@functools.cache
def _tls_context() -> ssl.SSLContext:
    """It trusts SSL_CERT_FILE or SSL_CERT_DIR if set, for a private certificate authority."""
    return httpx2.create_ssl_context()
