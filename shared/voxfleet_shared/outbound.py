"""The settings for requests that the gateway itself makes: which hosts, and the signing key."""

import base64
import binascii
import contextlib
import re
from ipaddress import ip_address

import idna
from pydantic import SecretStr

_SECRET_PREFIX = "whsec_"
_NAME = re.compile(r"([a-z0-9_-]{1,63}\.)*(?!(\d+|0x[0-9a-f]*)\.?$)[a-z0-9_-]{1,63}\.?")
"""The last label is no number, because resolvers read `127.1` and `0x7f000001` as addresses."""


def canonical_host(host: str) -> str:
    """One spelling for each name or address. The error quotes nothing that could be a password."""
    host = host.strip().lower()
    with contextlib.suppress(ValueError):
        return str(ip_address(host[1:-1] if host[:1] + host[-1:] == "[]" else host))
    with contextlib.suppress(UnicodeError):
        name = host if host.isascii() else idna.encode(host).decode()
        if _NAME.fullmatch(name):
            return name
    given = "" if re.search("[@?]|/.*/.*/.", host) else f", not {host[:80]!r}"
    raise ValueError(f"should be a name or an IP address, with no scheme, port or wildcard{given}")


def signing_key(secret: SecretStr) -> bytes:
    """As OpenAI's SDK reads a webhook secret: base64 after `whsec_`, or else the text itself."""
    text = secret.get_secret_value()
    if not text.startswith(_SECRET_PREFIX):
        return text.encode()
    with contextlib.suppress(binascii.Error):
        if key := base64.b64decode(text.removeprefix(_SECRET_PREFIX), validate=True):
            return key
    raise ValueError(f"should have base64, with its padding, after {_SECRET_PREFIX}")


def check_webhook_secret(secret: SecretStr) -> SecretStr:
    signing_key(secret)
    return secret
