"""The WebRTC calls that a gateway holds. Unlike a socket, each outlives the request that made it.

A call also has an entry in Redis, so that any gateway can take a request to hang it up.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any, Literal

from voxfleet_gateway.backend.api_keys import Grant, Keyring
from voxfleet_shared.bus import keys
from voxfleet_shared.bus.connection import Bus
from voxfleet_shared.concurrency import race
from voxfleet_shared.errors import NotFoundError

log = logging.getLogger(__name__)

EndReason = Literal[
    "hangup",
    "client_closed",
    "connect_timeout",
    "connection_lost",
    "backlog",
    "key_revoked",
    "shutdown",
    "error",
]
_RENEWAL_S = 1
_LEASE_MS = 5000


@dataclass
class Call:
    id: str
    owner: Grant
    ended: asyncio.Future[EndReason] = field(default_factory=asyncio.Future)
    sideband: Callable[[Any], Coroutine[Any, Any, None]] | None = None
    """Serves a WebSocket that joins the call."""

    def end(self, reason: EndReason) -> None:
        if not self.ended.done():
            self.ended.set_result(reason)

    async def wait(self) -> None:
        await asyncio.shield(self.ended)


class Calls:
    def __init__(self, bus: Bus, keyring: Keyring) -> None:
        self._bus = bus
        self._keyring = keyring
        self._open: dict[str, tuple[Call, asyncio.Task[None]]] = {}
        self._deadline = 0.0

    async def start(
        self, call: Call, run: Callable[[], Any], resources: contextlib.AsyncExitStack
    ) -> None:
        """Run the coroutine `run` until the call ends. The call takes over `resources`."""
        await self._renew(call)
        self._open[call.id] = call, asyncio.create_task(self._run(call, run, resources.pop_all()))

    def find(self, call_id: str, grant: Grant) -> Call | None:
        """Another key's call looks like none at all."""
        call, _ = self._open.get(call_id, (None, None))
        is_owner = call and call.owner.key == grant.key and _may_act(grant, call.owner.secret_id)
        return call if is_owner and call and not call.ended.done() else None

    async def hang_up(self, call_id: str, grant: Grant) -> None:
        if call := self.find(call_id, grant):
            call.end("hangup")
            await asyncio.wait([self._open[call_id][1]])  # So its slot is free for the next call.
            return
        name = keys.call(grant.key, call_id)
        entry: dict[Any, Any] = await self._bus.retry(lambda: self._bus.control.hgetall(name))
        is_elsewhere = (
            b"secret_id" in entry and b"hangup" not in entry and call_id not in self._open
        )
        if not (is_elsewhere and _may_act(grant, entry[b"secret_id"].decode())):
            raise NotFoundError("There is no such call.", param="call_id", code="call_not_found")
        await self._bus.retry(lambda: self._update_entry(name, "hangup", "1"))

    def begin_draining(self, seconds: float) -> None:
        """Let calls go on for that long before `aclose` ends them."""
        self._deadline = time.monotonic() + seconds

    async def aclose(self) -> None:
        if tasks := [task for _, task in self._open.values()]:
            await asyncio.wait(tasks, timeout=max(0, self._deadline - time.monotonic()))
            for call, _ in self._open.values():
                call.end("shutdown")
            await asyncio.wait(tasks)

    async def _run(
        self, call: Call, run: Callable[[], Any], resources: contextlib.AsyncExitStack
    ) -> None:
        started = time.monotonic()
        try:
            async with resources:
                await race(
                    run(), self._renew_forever(call), self._end_if_revoked(call), call.wait()
                )
        except Exception:
            log.exception("a call failed")
        finally:
            call.end("error")
            del self._open[call.id]
            name = keys.call(call.owner.key, call.id)
            self._bus.cleanup_later(lambda: self._bus.control.delete(name))
            fields = {"reason": call.ended.result(), "seconds": round(time.monotonic() - started)}
            log.info("call ended", extra={"fields": fields})

    async def _end_if_revoked(self, call: Call) -> None:
        await self._keyring.wait_for_revocation(call.owner)
        call.end("key_revoked")

    async def _renew_forever(self, call: Call) -> None:
        while True:
            await asyncio.sleep(_RENEWAL_S)
            await self._renew(call)

    async def _renew(self, call: Call) -> None:
        async def renew() -> None:
            name = keys.call(call.owner.key, call.id)
            if await self._update_entry(name, "secret_id", call.owner.secret_id):
                call.end("hangup")

        await self._bus.best_effort(renew)

    async def _update_entry(self, name: str, field: str, value: str) -> bool:
        """Returns whether another gateway has been asked to hang up."""
        async with self._bus.control.pipeline() as commands:
            commands.hset(name, field, value)
            commands.pexpire(name, _LEASE_MS)
            commands.hget(name, "hangup")
            return bool((await commands.execute())[-1])


def _may_act(grant: Grant, call_secret_id: str) -> bool:
    """A key acts on all of its calls, and a client secret only on those that it made."""
    return grant.secret_id in ("", call_secret_id)
