"""The Redis client: parsing `redis_url`, checking the server, and classifying its errors.

No message quotes the URL, because any part of it may be a misplaced password.
"""

import difflib
import logging
import os
import re
import socket
import ssl
from enum import Enum, auto
from urllib.parse import SplitResult, parse_qsl, urlsplit

import redis.asyncio as redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from voxfleet_shared.errors import SetupError

log = logging.getLogger(__name__)

MIN_REDIS_VERSION = (6, 2)
REDIS_ERRORS = (redis.RedisError, TimeoutError)

_OPTIONS = ("client_name", "db", "password", "socket_connect_timeout", "username")
_FILE_OPTIONS = ("ssl_ca_certs", "ssl_ca_path", "ssl_certfile", "ssl_keyfile")
_TLS_OPTIONS = (
    *_FILE_OPTIONS,
    "ssl_ca_data",
    "ssl_cert_reqs",
    "ssl_check_hostname",
    "ssl_ciphers",
    "ssl_exclude_verify_flags",
    "ssl_include_verify_flags",
    "ssl_min_version",
    "ssl_password",
)
_ESCAPE_HINT = "in a password, percent-encode all but letters and digits"
_TLS_HINT = (
    "check that the URL begins with rediss:// if Redis uses TLS and with redis:// if not, "
    "that ssl_ca_certs signed Redis's certificate, and that ssl_certfile and ssl_keyfile give "
    "a client certificate if Redis asks for one"
)

# The kernel closes a connection whose peer has been silent for 3 s, whether it is sending, waiting
# or idle in the pool. So no connection stays half open, or delivers a stale command much later.
_TCP_TIMEOUTS = {
    "TCP_KEEPIDLE": 1,
    "TCP_KEEPALIVE": 1,  # The same, on macOS.
    "TCP_KEEPINTVL": 1,
    "TCP_KEEPCNT": 2,
    "TCP_USER_TIMEOUT": 3000,
}


def create_client(url: str) -> redis.Redis:
    """Validate the URL and the files that it names. The client connects on first use."""
    parts = _parse_url(url)
    for name, value in parse_qsl(parts.query, keep_blank_values=True):
        _check_option(name, value, parts.scheme)
    try:
        pool = redis.BlockingConnectionPool.from_url(
            url,
            protocol=2,
            max_connections=32,
            # redis-py's timeout uses asyncio.wait_for, which can swallow a cancellation before
            # Python 3.12. The bus applies its own timeout instead.
            socket_timeout=None,
            retry=Retry(NoBackoff(), 1, (redis.ConnectionError,), is_retryable=_should_reconnect),
            socket_read_size=1 << 20,
            **_transport_options(parts.scheme),
        )
        if isinstance(connection := pool.make_connection(), redis.SSLConnection):
            connection.ssl_context.get()
    except (ValueError, redis.RedisError) as error:
        raise SetupError(f"redis_url: {error}") from None
    except OSError as error:
        raise SetupError(
            f"redis_url: cannot load its certificates and key, which must be PEM, "
            f"with ssl_password if the key is encrypted: {error}"
        ) from None
    return redis.Redis.from_pool(pool)


def _should_reconnect(error: Exception) -> bool:
    """Reconnect at once if an idle connection was closed. After a timeout that only adds delay."""
    return not isinstance(error.__cause__, TimeoutError)


def _parse_url(url: str) -> SplitResult:
    try:
        parts = urlsplit(url)
        has_host = bool(parts.hostname) and parts.port != 0
    except ValueError:
        raise SetupError(f"redis_url: its host or port is malformed; {_ESCAPE_HINT}") from None
    if parts.scheme not in ("redis", "rediss", "unix"):
        raise SetupError("redis_url: it must begin with redis://, rediss:// or unix://")
    if parts.scheme == "unix":
        form, is_valid = "unix:///PATH", bool(parts.path) and not parts.hostname
    else:
        form = f"{parts.scheme}://[USER:PASSWORD@]HOST[:PORT][/NUMBER]"
        is_valid = has_host and bool(re.fullmatch(r"/?\d*", parts.path))
    if not is_valid or "#" in url:
        raise SetupError(f"redis_url: it must have the form {form}; {_ESCAPE_HINT}")
    return parts


def _check_option(name: str, value: str, scheme: str) -> None:
    if name not in (valid := sorted(_OPTIONS + _TLS_OPTIONS)):
        matches = difflib.get_close_matches(name, valid, n=1)
        advice = f"did you mean {matches[0]}?" if matches else f"{_ESCAPE_HINT}."
        raise SetupError(f"redis_url: unknown option; {advice} Valid options: {', '.join(valid)}")
    if not value:
        raise SetupError(f"redis_url: {name} is empty")
    if name in _TLS_OPTIONS and scheme != "rediss":
        raise SetupError(f"redis_url: {name} needs TLS, which is rediss://")
    if name in _FILE_OPTIONS and not os.access(value, os.R_OK):
        raise SetupError(f"redis_url: {name} names {value}, which is missing or cannot be read")


def _transport_options(scheme: str) -> dict[str, object]:
    if scheme == "unix":
        return {}
    limits = {getattr(socket, k): v for k, v in _TCP_TIMEOUTS.items() if hasattr(socket, k)}
    tcp = {"socket_keepalive": True, "socket_keepalive_options": limits}
    # Without a password for an encrypted key, OpenSSL would ask the terminal for one.
    return {**tcp, "ssl_password": ""} if scheme == "rediss" else {**tcp}


class RedisFailure(Enum):
    UNREACHABLE = auto()
    """The connection failed or timed out."""
    NOT_WRITABLE = auto()
    """Redis refuses writes for now: it is loading, running a long script, or a replica."""
    FULL = auto()
    UNAUTHENTICATED = auto()
    FORBIDDEN = auto()
    """The user's ACL lacks a command or a key."""
    OTHER = auto()


_NOT_WRITABLE = ("BUSY", "LOADING", "MASTERDOWN", "MISCONF", "NOREPLICAS", "READONLY", "UNBLOCKED")
_CODES = {"OOM": RedisFailure.FULL, "NOPERM": RedisFailure.FORBIDDEN}
_CODES |= dict.fromkeys(_NOT_WRITABLE, RedisFailure.NOT_WRITABLE)
# Before version 7, an error within a script has its code in the middle.
_CODE_IN_SCRIPT = re.compile(r"@user_script: ?\d+: -([A-Z]+) ")
_FORBIDDEN_IN_SCRIPT = re.compile("ACL failure in script|The user executing the script can't")


def classify_error(error: Exception) -> RedisFailure:
    if isinstance(error, redis.AuthenticationError):
        return RedisFailure.UNAUTHENTICATED
    if _FORBIDDEN_IN_SCRIPT.search(str(error)):
        return RedisFailure.FORBIDDEN
    inner = _CODE_IN_SCRIPT.search(str(error))
    code = inner[1] if inner else getattr(error, "status_code", None)
    if code in _CODES:
        return _CODES[code]
    is_unreachable = isinstance(error, redis.ConnectionError | redis.TimeoutError | TimeoutError)
    return RedisFailure.UNREACHABLE if is_unreachable else RedisFailure.OTHER


def describe_error(error: Exception) -> str:
    """Leave out the command's arguments, which may hold a password or audio."""
    text = str(error).rpartition("of pipeline caused error: ")[2]
    return text.partition(", with args beginning")[0] or "it does not answer"


def setup_error(reason: str) -> SetupError:
    return SetupError(f"cannot use the Redis at redis_url: {reason}")


async def check_writable(client: redis.Redis) -> None:
    """Send a write that changes nothing, and that even a full Redis allows."""
    await client.delete("voxfleet:probe")


async def check_server(client: redis.Redis) -> None:
    """What a process checks the first time that it reaches Redis."""
    info = await client.info()
    version = str(info["redis_version"])
    if tuple(map(int, version.split(".")[:2])) < MIN_REDIS_VERSION:
        raise setup_error(f"it is version {version}; 6.2 or later is needed")
    if (mode := info.get("redis_mode") or info.get("server_mode")) in ("cluster", "sentinel"):
        raise setup_error(f"it is in {mode} mode; a single server is needed")
    await check_writable(client)
    if (policy := info.get("maxmemory_policy", "noeviction")) != "noeviction":
        log.warning(
            "Redis's maxmemory-policy is %s, so when it is full it drops accepted work; "
            "set it to noeviction",
            policy,
        )


async def saves_to_disk(client: redis.Redis) -> bool | None:
    """None if it will not say: hosted services and ACLs often withhold CONFIG."""
    if (await client.info("persistence")).get("aof_enabled"):
        return True
    try:
        settings = await client.config_get("save")
    except redis.ResponseError as error:
        if classify_error(error) not in (RedisFailure.FORBIDDEN, RedisFailure.OTHER):
            raise
        return None
    return any(settings.values()) if settings else None


def is_misconfiguration(error: Exception) -> bool:
    """Whether a failure to connect would recur however long the process waited.

    A wrong scheme shows only as a reset or a timeout, like a proxy whose Redis is not up yet.
    """
    cause = error.__cause__
    if isinstance(cause, ssl.SSLError):
        return not isinstance(cause, ssl.SSLEOFError | ssl.SSLZeroReturnError)
    transient = (RedisFailure.UNREACHABLE, RedisFailure.NOT_WRITABLE, RedisFailure.FULL)
    return classify_error(error) not in transient


def describe_first_error(error: Exception, client: redis.Redis) -> str:
    """Describe an error from a Redis that has never answered, with the likely fix."""
    kind, text = classify_error(error), describe_error(error)
    if kind is RedisFailure.UNAUTHENTICATED and "password" not in client.get_connection_kwargs():
        return "it needs a password; put :PASSWORD@ or USER:PASSWORD@ before the host"
    may_be_tls = isinstance(error.__cause__, ssl.SSLError | ConnectionResetError | None)
    if kind is RedisFailure.UNREACHABLE and may_be_tls:
        return f"{text.rstrip('.')}; {_TLS_HINT}"
    return text
