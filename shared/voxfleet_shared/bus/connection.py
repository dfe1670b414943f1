"""The connections to Redis, and what to do while it is away."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from importlib.resources import files
from typing import Any, TypeVar

import redis.asyncio as redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.commands.core import AsyncScript
from redis.exceptions import AuthenticationError, OutOfMemoryError, ReadOnlyError, RedisError

from voxfleet_shared.bus import keys
from voxfleet_shared.errors import SetupError, UnavailableError

log = logging.getLogger(__name__)

T = TypeVar("T")

OLDEST_REDIS = (6, 2)
_OUTAGES = (
    redis.ConnectionError,
    redis.TimeoutError,
    TimeoutError,
    OutOfMemoryError,
    ReadOnlyError,
)
_ANSWER_S = 10
_RECONNECT_S = 0.2
_LUA = files(__package__) / "lua"


class Bus:
    """Two pools, so that leases and cancellations never queue behind tensors."""

    def __init__(self, url: str, patience_s: float = math.inf) -> None:
        self.control = _client(url)
        self.bulk = _client(url)
        self._patience_s = patience_s
        self._scripts: dict[str, AsyncScript] = {}
        self._chores: set[asyncio.Task[None]] = set()
        self._reachable = True

    async def verify(self, must_answer: bool = False) -> None:
        """Raise if waiting for Redis would not help: a wrong URL, password or version."""
        try:
            async with asyncio.timeout(_ANSWER_S):
                version = str((await self.control.info("server"))["redis_version"])
        except (RedisError, TimeoutError, TypeError) as error:
            passing = isinstance(error, _OUTAGES) and not isinstance(error, AuthenticationError)
            if passing and not must_answer:
                return
            reason = str(error) or "it does not answer"
            raise SetupError(f"cannot use the Redis at redis_url: {reason}") from None
        if tuple(map(int, version.split(".")[:2])) < OLDEST_REDIS:
            raise SetupError(f"the Redis at redis_url is version {version}; 6.2 or later is needed")

    async def script(self, name: str, key_names: Sequence[str], args: Iterable[Any] = ()) -> Any:
        if name not in self._scripts:
            parts = [(_LUA / f"{part}.lua").read_text() for part in ("common", name)]
            source = "\n".join([f"local TTL_MS = {keys.TTL_MS}", *parts])
            self._scripts[name] = self.control.register_script(source)
        return await self._scripts[name](key_names, args)

    async def persist(self, call: Callable[[], Awaitable[T]], patience_s: float | None = None) -> T:
        """Repeat `call`, which must be safe to repeat, until Redis answers it."""
        deadline = time.monotonic() + (self._patience_s if patience_s is None else patience_s)
        while True:
            try:
                async with asyncio.timeout(_ANSWER_S):
                    result = await call()
            except _OUTAGES as error:
                if self._reachable:
                    log.warning("waiting for Redis: %s", str(error) or "it does not answer")
                self._reachable = False
                if time.monotonic() >= deadline:
                    raise UnavailableError("Redis is unreachable, full or read-only.") from error
                await asyncio.sleep(_RECONNECT_S)
            else:
                if not self._reachable:
                    log.info("reached Redis")
                self._reachable = True
                return result

    async def if_reachable(self, call: Callable[[], Awaitable[Any]]) -> None:
        """For what is repeated anyway, or what expiry would also do."""
        with contextlib.suppress(UnavailableError):
            await self.persist(call, patience_s=0)

    def tidy(self, chore: Callable[[], Awaitable[Any]]) -> None:
        """Run clean-up off the request's path."""
        task = asyncio.create_task(self.if_reachable(chore))
        self._chores.add(task)
        task.add_done_callback(self._chores.discard)

    async def aclose(self) -> None:
        await asyncio.gather(*self._chores)
        await self.control.aclose()
        await self.bulk.aclose()


def _client(url: str) -> redis.Redis:
    try:
        pool = redis.BlockingConnectionPool.from_url(
            url,
            protocol=2,
            max_connections=32,
            # The library's own limit uses asyncio.wait_for, which before Python 3.12 can swallow
            # a cancellation. `persist` sets the limit instead.
            socket_timeout=None,
            socket_read_size=1 << 20,
            retry=Retry(NoBackoff(), 1),  # Once, for a pooled connection that died while idle.
        )
    except ValueError as error:
        raise SetupError(f"redis_url: {error}") from None
    return redis.Redis.from_pool(pool)
