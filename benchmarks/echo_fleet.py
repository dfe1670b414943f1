"""One real gateway and one Redis, over TCP, with workers that only echo."""

import contextlib
import json
import os
import sys
import tempfile
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import psutil
import redis

from benchmarks.echo import CARDS
from tests.support.processes import VOXFLEET, Gateway, Process, isolated_environment, wait_until
from voxfleet.supervisor.redis import server_command
from voxfleet_shared.serving import listen

_ROOT = Path(__file__).parent.parent
_CONFIG = {
    "models": {name: {"source": f"echo/{name}"} for name in CARDS},
    "max_sessions": 10_000,
    "requests_per_minute": 10**7,
}


@dataclass(frozen=True)
class EchoFleet:
    api: Gateway
    gateway: psutil.Process
    server: psutil.Process
    workers: Sequence[psutil.Process]
    bus: redis.Redis
    start_gateway: Callable[[], AbstractContextManager[tuple[Gateway, psutil.Process]]]

    @contextlib.contextmanager
    def through_new_gateway(self) -> Iterator[Self]:
        with self.start_gateway() as (api, gateway):
            yield replace(self, api=api, gateway=gateway)

    def spent(self) -> Counter[str]:
        """CPU seconds so far, and the bytes into and out of Redis."""
        [loop] = [each for each in self.gateway.threads() if each.id == self.gateway.pid] or [None]
        traffic = self.bus.info("stats")
        return Counter(
            gateway=_cpu_s(self.gateway),
            loop=loop.user_time + loop.system_time if loop else 0,  # Only Linux tells.
            redis=_cpu_s(self.server),
            workers=sum(map(_cpu_s, self.workers)),
            redis_bytes=traffic["total_net_input_bytes"] + traffic["total_net_output_bytes"],
        )


@contextlib.contextmanager
def echo_fleet() -> Iterator[EchoFleet]:
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "fleet.yaml").write_text(json.dumps(_CONFIG))
        paths = os.pathsep.join(filter(None, [str(_ROOT), os.environ.get("PYTHONPATH")]))
        environment = isolated_environment(folder, PYTHONPATH=paths)

        def start(name: str, *command: str) -> Process:
            process = Process(command, folder / f"{name}.out", environment)
            return stack.enter_context(contextlib.closing(process))

        with listen("127.0.0.1", 0) as vacant:  # Redis cannot pick a port itself.
            port = str(vacant.getsockname()[1])
        url = f"redis://127.0.0.1:{port}"
        server = start("redis", *server_command(folder), "--bind", "127.0.0.1", "--port", port)
        workers = [
            start(f"{name}-{role}", sys.executable, "-m", "benchmarks.echo", name, role, url)
            for name, card in CARDS.items()
            for role in card.roles
        ]

        @contextlib.contextmanager
        def start_gateway() -> Iterator[tuple[Gateway, psutil.Process]]:
            command = [*VOXFLEET, "gateway", "-c", "fleet.yaml", "--redis-url", url]
            with contextlib.closing(start(f"gateway-{uuid.uuid4()}", *command)) as gateway:
                api = Gateway(gateway.wait_for_output(r"listening at (\S+)")[1])
                with api.http:
                    wait_until(api.is_ready)
                    yield api, psutil.Process(gateway.popen.pid)

        api, gateway = stack.enter_context(start_gateway())
        watched = [psutil.Process(each.popen.pid) for each in (server, *workers)]
        bus = stack.enter_context(redis.Redis.from_url(url))
        yield EchoFleet(api, gateway, watched[0], watched[1:], bus, start_gateway)


def _cpu_s(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.user + times.system
