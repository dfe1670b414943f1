"""The connections to Redis, and what to do while it is away.

The first call to fail starts one probe, and every caller waits for that. So an outage costs one
connection however many wait, and those who cannot wait are told at once.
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

from voxfleet_shared.bus import keys
from voxfleet_shared.bus.address import client_for
from voxfleet_shared.bus.faults import FAILURES, Fault, fault_of, reason_of
from voxfleet_shared.bus.vetting import OLDEST_REDIS, lasting_cause, try_writing, unusable, vet
from voxfleet_shared.concurrency import cancel_all
from voxfleet_shared.errors import UnavailableError, VoxfleetError

__all__ = ["OLDEST_REDIS", "Bus"]

log = logging.getLogger(__name__)

T = TypeVar("T")

ANSWER_S = 10
FULL = "Redis is full: raise its maxmemory, or lower bus.pinned_mb."
_RETRY_S = 0.2
_LEAST_PATIENCE_S = 0.5
"""Enough for the probe to end an outage that is already over."""
_FULL_PATIENCE_S = 1.0
"""Enough for a passing peak. Longer would hold the very requests that keep Redis full."""
_LAST_CHORES_S = 3
_REMINDER_S = 60
_LUA = files(__package__) / "lua"


class Bus:
    """Two pools, so that leases and cancellations never queue behind tensors."""

    def __init__(self, url: str, patience_s: float = math.inf) -> None:
        self.control = client_for(url)
        self.bulk = client_for(url)
        self._patience_s = patience_s
        self._scripts: dict[str, AsyncScript] = {}
        self._chores: set[asyncio.Task[None]] = set()
        self._outage: asyncio.Task[None] | None = None
        """Ends when Redis is back."""
        self._vetting_is_due = False
        self._complained_at: dict[Fault, float] = {}

    async def verify(self, must_answer: bool = False) -> None:
        """Raise if waiting for Redis would not help: a wrong password, certificate or version.

        If it is not there yet, whoever is waiting for it when it comes gets that error.
        """
        self._vetting_is_due = True
        if error := await self._probe():
            if must_answer:
                raise unusable(reason_of(error))
            self._begin_outage(error)

    async def script(self, name: str, key_names: Sequence[str], args: Iterable[Any] = ()) -> Any:
        if name not in self._scripts:
            parts = [(_LUA / f"{part}.lua").read_text() for part in ("common", name)]
            source = "\n".join([f"local TTL_MS = {keys.TTL_MS}", *parts])
            self._scripts[name] = self.control.register_script(source)
        return await self._scripts[name](key_names, args)

    async def persist(self, call: Callable[[], Awaitable[T]], patience_s: float | None = None) -> T:
        """Repeat `call`, which must be safe to repeat, until Redis answers it.

        Only a caller with endless patience waits long for a Redis that is full.
        """
        patience_s = self._patience_s if patience_s is None else patience_s
        deadline = time.monotonic() + max(patience_s, _LEAST_PATIENCE_S)
        full_since = math.inf
        while await self._is_there_before(deadline):
            try:
                async with asyncio.timeout(ANSWER_S):
                    return await call()
            except FAILURES as error:
                if fault_of(error) is Fault.FULL and patience_s < math.inf:
                    full_since = min(full_since, time.monotonic())
                    if time.monotonic() - full_since > _FULL_PATIENCE_S:
                        raise UnavailableError(FULL) from None
                await self._recover_from(error)
            if time.monotonic() >= deadline:
                break
        raise UnavailableError("Redis is unreachable, full or read-only.")

    async def drop_cache(self) -> None:
        """Evict every tensor that is kept only in case it is wanted again."""
        await self.script("cache_add", keys.cache(""), [0, keys.CACHE_TTL_MS])

    async def if_reachable(self, call: Callable[[], Awaitable[Any]]) -> None:
        """For what is repeated anyway."""
        with contextlib.suppress(UnavailableError):
            await self.persist(call, patience_s=0)

    def tidy(self, chore: Callable[[], Awaitable[Any]]) -> None:
        """Run clean-up off the request's path. It waits out an outage, until expiry has done it."""

        async def run() -> None:
            with contextlib.suppress(VoxfleetError):
                await self.persist(chore, keys.TTL_MS / 1000)

        task = asyncio.create_task(run())
        self._chores.add(task)
        task.add_done_callback(self._chores.discard)

    async def aclose(self) -> None:
        if self._chores:
            limit = _LEAST_PATIENCE_S if self._outage else _LAST_CHORES_S
            await asyncio.wait(self._chores, timeout=limit)
        await cancel_all(filter(None, [*self._chores, self._outage]))
        await self._hang_up(in_use_too=True)

    async def _is_there_before(self, deadline: float) -> bool:
        if not (outage := self._outage):
            return True
        await asyncio.wait([outage], timeout=deadline - time.monotonic())
        if outage.done() and not outage.cancelled():
            outage.result()
            return True
        return False

    async def _recover_from(self, error: Exception) -> None:
        match fault_of(error):
            case Fault.OTHER:
                raise error
            case Fault.FORBIDDEN:
                raise unusable(reason_of(error)) from None
            case Fault.FULL:  # The others must go on, for they are what makes room.
                self._complain(error)
                with contextlib.suppress(*FAILURES):  # The caller's next try will meet it too.
                    await asyncio.wait_for(self.drop_cache(), ANSWER_S)
                await asyncio.sleep(_RETRY_S)
            case _:
                self._begin_outage(error)

    def _begin_outage(self, error: Exception) -> None:
        if not self._outage:
            self._outage = asyncio.create_task(self._outlast(error))

    async def _outlast(self, error: Exception | None) -> None:
        while error:
            self._complain(error)
            # Idle connections may be dead too, or lead to a server that has become a replica.
            await self._hang_up(in_use_too=False)
            await asyncio.sleep(_RETRY_S)
            error = await self._probe()
        log.info("reached Redis")
        self._outage = None
        self._complained_at.clear()

    async def _probe(self) -> Exception | None:
        try:
            async with asyncio.timeout(ANSWER_S):
                await (vet if self._vetting_is_due else try_writing)(self.control)
        except FAILURES as error:
            if self._vetting_is_due and (cause := await lasting_cause(error, self.control)):
                raise unusable(cause) from None
            return error
        self._vetting_is_due = False
        return None

    def _complain(self, error: Exception) -> None:
        fault, now = fault_of(error), time.monotonic()
        if now - self._complained_at.get(fault, -math.inf) >= _REMINDER_S:
            self._complained_at[fault] = now
            log.warning("waiting for Redis: %s", reason_of(error))

    async def _hang_up(self, in_use_too: bool) -> None:
        pools = (self.control.connection_pool, self.bulk.connection_pool)
        with contextlib.suppress(*FAILURES):
            async with asyncio.timeout(_RETRY_S):  # TLS would wait for a silent peer's goodbye.
                await asyncio.gather(*(pool.disconnect(in_use_too) for pool in pools))
