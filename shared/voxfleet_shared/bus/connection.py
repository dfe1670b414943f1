"""The connections to Redis, and retries during an outage.

The first command to fail starts one reconnect task, and every caller waits for that task. So an
outage costs one connection however many callers wait, and those with a timeout fail promptly.
"""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from importlib.resources import files
from typing import Any, TypeVar

from redis.commands.core import AsyncScript

from voxfleet_shared.bus import client, keys
from voxfleet_shared.bus.client import REDIS_ERRORS, RedisFailure, classify_error, setup_error
from voxfleet_shared.concurrency import cancel_all
from voxfleet_shared.errors import UnavailableError, VoxfleetError

log = logging.getLogger(__name__)

T = TypeVar("T")

COMMAND_TIMEOUT_S = 10
_RETRY_S = 0.2
_MIN_TIMEOUT_S = 0.5
"""Long enough for the reconnect task to notice that an outage is already over."""
_FULL_TIMEOUT_S = 1.0
"""Rides out a brief peak. A longer wait would hold the very requests that keep Redis full."""
_FULL_MESSAGE = "Redis is full: raise its maxmemory, or lower bus.pinned_mb."
_CLEANUP_GRACE_S = 3
_WARNING_INTERVAL_S = 60
_LUA = files(__package__) / "lua"


class Bus:
    """Two connection pools, so that leases and cancellations never queue behind tensors."""

    def __init__(self, url: str, timeout_s: float = math.inf) -> None:
        self.control = client.create_client(url)
        self.bulk = client.create_client(url)
        self._timeout_s = timeout_s
        self._scripts: dict[str, AsyncScript] = {}
        self._cleanups: set[asyncio.Task[None]] = set()
        self._outage: asyncio.Task[None] | None = None
        """The reconnect task, which ends when Redis is back."""
        self._is_unverified = False
        self._warned_at: dict[RedisFailure, float] = {}

    async def verify(self, must_answer: bool = False) -> None:
        """Raise if waiting for Redis would not help: a wrong password, certificate or version.

        If Redis is not up yet, the check runs once it is, and the waiting callers get any error.
        """
        self._is_unverified = True
        if error := await self._probe():
            if must_answer:
                raise setup_error(self._describe(error))
            self._begin_outage(error)

    async def script(self, name: str, key_names: Sequence[str], args: Iterable[Any] = ()) -> Any:
        if name not in self._scripts:
            parts = [(_LUA / f"{part}.lua").read_text() for part in ("common", name)]
            source = "\n".join([f"local TTL_MS = {keys.TTL_MS}", *parts])
            self._scripts[name] = self.control.register_script(source)
        return await self._scripts[name](key_names, args)

    async def retry(
        self,
        call: Callable[[], Awaitable[T]],
        timeout_s: float | None = None,
        *,
        fail_if_full: bool = False,
    ) -> T:
        """Repeat `call`, which must be idempotent, until Redis answers it.

        A full Redis fails the call after a second if there is a timeout, or with `fail_if_full`.
        """
        timeout_s = self._timeout_s if timeout_s is None else timeout_s
        deadline = time.monotonic() + max(timeout_s, _MIN_TIMEOUT_S)
        fail_if_full, full_since = fail_if_full or timeout_s < math.inf, math.inf
        while await self._wait_until_reachable(deadline):
            try:
                async with asyncio.timeout(COMMAND_TIMEOUT_S):
                    return await call()
            except REDIS_ERRORS as error:
                if fail_if_full and classify_error(error) is RedisFailure.FULL:
                    full_since = min(full_since, time.monotonic())
                    if time.monotonic() - full_since > _FULL_TIMEOUT_S:
                        raise UnavailableError(_FULL_MESSAGE) from None
                await self._handle_error(error)
            if time.monotonic() >= deadline:
                break
        raise UnavailableError("Redis is unreachable, full or read-only.")

    async def best_effort(self, call: Callable[[], Awaitable[Any]]) -> None:
        """Ignore an outage. This is for periodic commands, whose next run makes up for a miss."""
        with contextlib.suppress(UnavailableError):
            await self.retry(call, timeout_s=0)

    def cleanup_later(self, call: Callable[[], Awaitable[Any]]) -> None:
        """Run clean-up in the background, retrying until the keys would have expired anyway."""

        async def run() -> None:
            with contextlib.suppress(VoxfleetError):
                await self.retry(call, keys.TTL_MS / 1000)

        task = asyncio.create_task(run())
        self._cleanups.add(task)
        task.add_done_callback(self._cleanups.discard)

    async def aclose(self) -> None:
        if self._cleanups:
            limit = _MIN_TIMEOUT_S if self._outage else _CLEANUP_GRACE_S
            await asyncio.wait(self._cleanups, timeout=limit)
        await cancel_all(filter(None, [*self._cleanups, self._outage]))
        await self._disconnect(include_in_use=True)

    async def _wait_until_reachable(self, deadline: float) -> bool:
        if not (outage := self._outage):
            return True
        await asyncio.wait([outage], timeout=deadline - time.monotonic())
        if outage.done() and not outage.cancelled():
            outage.result()
            return True
        return False

    async def _handle_error(self, error: Exception) -> None:
        match classify_error(error):
            case RedisFailure.OTHER:
                raise error
            case RedisFailure.FORBIDDEN:
                raise setup_error(client.describe_error(error)) from None
            case RedisFailure.FULL:  # Not an outage: other commands must run to free memory.
                self._warn(error)
                # A cache size of 0 evicts every cached tensor. Pinned tensors stay.
                evict = self.script("cache_add", keys.cache(""), [0, keys.CACHE_TTL_MS])
                with contextlib.suppress(*REDIS_ERRORS):  # The next retry will hit the same error.
                    await asyncio.wait_for(evict, COMMAND_TIMEOUT_S)
                await asyncio.sleep(_RETRY_S)
            case _:
                self._begin_outage(error)

    def _begin_outage(self, error: Exception) -> None:
        if not self._outage:
            self._outage = asyncio.create_task(self._reconnect(error))

    async def _reconnect(self, error: Exception | None) -> None:
        while error:
            self._warn(error)
            # Idle connections may be dead too, or lead to a server that has become a replica.
            await self._disconnect(include_in_use=False)
            await asyncio.sleep(_RETRY_S)
            error = await self._probe()
        log.info("reached Redis")
        self._outage = None
        self._warned_at.clear()

    async def _probe(self) -> Exception | None:
        check = client.check_server if self._is_unverified else client.check_writable
        try:
            async with asyncio.timeout(COMMAND_TIMEOUT_S):
                await check(self.control)
        except REDIS_ERRORS as error:
            if self._is_unverified and client.is_misconfiguration(error):
                raise setup_error(self._describe(error)) from None
            return error
        self._is_unverified = False
        return None

    def _warn(self, error: Exception) -> None:
        kind, now = classify_error(error), time.monotonic()
        if now - self._warned_at.get(kind, -math.inf) >= _WARNING_INTERVAL_S:
            self._warned_at[kind] = now
            log.warning("waiting for Redis: %s", self._describe(error))

    def _describe(self, error: Exception) -> str:
        if self._is_unverified:
            return client.describe_first_error(error, self.control)
        return client.describe_error(error)

    async def _disconnect(self, include_in_use: bool) -> None:
        pools = (self.control.connection_pool, self.bulk.connection_pool)
        with contextlib.suppress(*REDIS_ERRORS):
            async with asyncio.timeout(_RETRY_S):  # TLS would wait for a dead peer's close_notify.
                await asyncio.gather(*(pool.disconnect(include_in_use) for pool in pools))
