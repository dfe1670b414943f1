"""API keys, and the short-lived client secrets that replace them in a live call."""

import asyncio
import base64
import hashlib
import hmac
import json
import re
import secrets
from dataclasses import dataclass, field
from typing import Any

from starlette.requests import HTTPConnection

from voxfleet_gateway.storage.records import Record, RecordStore
from voxfleet_shared.config import DEFAULT_KEY, Settings
from voxfleet_shared.errors import UnauthorizedError

_SECRET_PREFIX = "ek_"
_CALL_PATHS = re.compile(r"/v1/realtime/calls(/[^/]+/hangup)?")
_KEY_PROTOCOL = "openai-insecure-api-key."
"""A browser cannot set a WebSocket's headers, so it sends a subprotocol with this prefix."""


@dataclass(frozen=True)
class Grant:
    key: str
    """The API key's name."""
    session: dict[str, Any] = field(default_factory=dict)
    """The session settings that came with a client secret."""
    digest: bytes = field(default=b"", repr=False)
    """The key's digest, since one name may have several keys. Empty in a fleet with no keys."""
    secret_id: str = ""
    """The record of the client secret that was presented, if one was."""


class Keyring:
    def __init__(self, settings: Settings, store: RecordStore) -> None:
        self._secrets = store
        self._changed = asyncio.Event()
        self.reconfigure(settings)

    def reconfigure(self, settings: Settings) -> None:
        names = settings.key_names()
        self._names = {_digest(key.get_secret_value()): name for key, name in names.items()}
        self.has_keys = bool(names)
        self._changed.set()
        self._changed.clear()

    async def wait_for_revocation(self, grant: Grant) -> None:
        """Return once the key is gone or renamed. A grant with no key lasts until there is one."""
        while (self._names or {b"": DEFAULT_KEY}).get(grant.digest) == grant.key:
            await self._changed.wait()

    async def authenticate(self, connection: HTTPConnection) -> Grant:
        presented = _presented_keys(connection)
        for digest in map(_digest, presented):
            if name := self._name_of(digest):
                return Grant(name, digest=digest)
        secret = next((each for each in presented if each.startswith(_SECRET_PREFIX)), None)
        scope = connection.scope
        if secret and (scope["type"] == "websocket" or _CALL_PATHS.fullmatch(scope["path"])):
            return await self._redeem(secret)
        if not self.has_keys:
            return Grant(DEFAULT_KEY)
        if secret:
            raise UnauthorizedError(
                "A client secret opens only a Realtime socket or a WebRTC call."
            )
        if presented:
            raise UnauthorizedError("The API key is wrong.")
        raise UnauthorizedError("An API key is needed: send 'Authorization: Bearer KEY'.")

    async def new_secret(self, grant: Grant, expires_at: int) -> str:
        secret = _SECRET_PREFIX + secrets.token_hex(16)
        fields = {"key": grant.key, "session": json.dumps(grant.session)}
        fields |= {"signature": _signature(secret, grant.digest), "expires_at": str(expires_at)}
        await self._secrets.add(Record(_record_id(secret), fields))
        return secret

    def _name_of(self, digest: bytes) -> str | None:
        """Compare with every known digest in constant time, so that timing reveals nothing."""
        found = [name for known, name in self._names.items() if hmac.compare_digest(known, digest)]
        return found[0] if found else None

    async def _redeem(self, secret: str) -> Grant:
        if record := await self._secrets.find(_record_id(secret)):
            name = record.fields.get("key", DEFAULT_KEY)
            signature = record.fields.get("signature")  # Format 1 does not require one.
            for digest, owner in (self._names or {b"": DEFAULT_KEY}).items():
                if owner == name and signature in (None, _signature(secret, digest)):
                    return Grant(name, json.loads(record.fields["session"]), digest, record.id)
        raise UnauthorizedError(
            "The client secret has expired, has lost the key that made it, or never existed."
        )


def _presented_keys(connection: HTTPConnection) -> list[str]:
    protocols = connection.scope.get("subprotocols", ())
    keys = [it.removeprefix(_KEY_PROTOCOL) for it in protocols if it.startswith(_KEY_PROTOCOL)]
    scheme, _, key = connection.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        return [*keys, _basic_key(key)]
    return [*keys, key.strip()] if scheme.lower() == "bearer" else keys


def _basic_key(credentials: str) -> str:
    """The password, or the user if there is none: all that a client with only a URL can send.

    No reply ever asks for Basic, so a browser keeps no credentials for another site to use.
    """
    try:
        user, _, password = base64.b64decode(credentials).decode().partition(":")
    except ValueError:
        return ""
    return password or user


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="replace")).digest()


def _signature(secret: str, key_digest: bytes) -> str:
    """Bind a secret to one key. Without the secret, the signature reveals nothing of the key."""
    return hmac.digest(secret.encode(errors="replace"), key_digest, "sha256").hex()


def _record_id(secret: str) -> str:
    """Use a digest, so that the data directory never holds the secret itself."""
    return f"secret_{_digest(secret).hex()[:32]}"
