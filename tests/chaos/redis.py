"""The fleet's Redis, and what can be seen in it."""

import contextlib
import math
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import redis.asyncio as redis

from tests.chaos.waiting import until
from tests.support.processes import Process
from voxfleet.supervisor.redis import server_command
from voxfleet_shared.bus import keys


@dataclass(frozen=True)
class ClaimedTask:
    task: str
    attempt: str
    queue: str


class ChaosRedis:
    def __init__(self, logs: Path) -> None:
        self._log = logs / "redis.log"
        self._folder = tempfile.TemporaryDirectory(prefix="redis-")
        self.socket = f"{self._folder.name}/redis.sock"
        self._client: Any = redis.Redis(unix_socket_path=self.socket, decode_responses=True)

    async def start(self) -> None:
        self._process = Process(server_command(Path(self._folder.name)), self._log, os.environ)
        await until(self._answers)

    def kill(self) -> None:
        self._process.popen.kill()
        self._process.popen.wait()

    async def aclose(self) -> None:
        self.kill()
        self._folder.cleanup()
        await self._client.aclose()

    async def claimed_tasks(self, worker: str = "") -> set[ClaimedTask]:
        """The tasks that a worker has claimed; by default, any worker."""
        tasks = await self._client.keys(keys.task("*"))
        reading = self._client.pipeline()
        for task in tasks:
            reading.hmget(task, ["attempt", "queue"])
        return {
            ClaimedTask(task, attempt, queue)
            for task, (attempt, queue) in zip(tasks, await reading.execute(), strict=True)
            if attempt and attempt.startswith(worker)
        }

    async def lifetimes(self) -> dict[str, float]:
        """Every key, with the seconds that it has left."""
        left = {key: await self._client.pttl(key) for key in await self._client.keys()}
        return {key: math.inf if ms == -1 else ms / 1000 for key, ms in left.items() if ms != -2}

    async def _answers(self) -> bool:
        with contextlib.suppress(redis.ConnectionError):
            return bool(await self._client.ping())
        return False
