"""One process of the fleet: a worker or a gateway."""

import contextlib
import re
import signal
from collections.abc import Iterator
from dataclasses import dataclass

import httpx2

from tests.chaos.proxy import Proxy
from tests.chaos.waiting import until
from tests.support.processes import Process

GATEWAY = "gateway"


@dataclass(eq=False)
class Replica:
    name: str
    role: str
    process: Process
    proxy: Proxy
    expects_exit: bool = False
    """A fault is meant to end it."""

    @property
    def pid(self) -> int:
        return self.process.popen.pid

    @property
    def status(self) -> int | None:
        """How it exited, if it has."""
        return self.process.popen.poll()

    async def address(self) -> str:
        said: re.Match[str] = await until(lambda: re.search(r" at (http\S+)", self.process.output))
        return said[1]

    async def is_ready(self) -> bool:
        with contextlib.suppress(httpx2.HTTPError):
            async with httpx2.AsyncClient(trust_env=False) as client:
                return (await client.get(f"{await self.address()}/readyz")).is_success
        return False

    async def kill(self) -> None:
        await self._end(signal.SIGKILL)

    async def terminate(self) -> None:
        await self._end(signal.SIGTERM)

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        self.process.popen.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.popen.send_signal(signal.SIGCONT)

    async def _end(self, number: signal.Signals) -> None:
        self.expects_exit = True
        self.process.popen.send_signal(number)
        self.process.popen.send_signal(signal.SIGCONT)
        await until(lambda: self.status is not None)
