"""The fleet, and its orchestrator, which keeps two processes of each role running."""

import asyncio
import contextlib
import functools
import itertools
import json
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, NoReturn

import httpx2

from tests.chaos.balancer import Balancer
from tests.chaos.models import model_settings, served_stages
from tests.chaos.proxy import Proxy
from tests.chaos.redis import ChaosRedis
from tests.chaos.replica import GATEWAY, Replica
from tests.chaos.waiting import until
from tests.support.processes import VOXFLEET, Process, isolated_environment
from tests.support.voices import steady_hub_cache
from voxfleet_shared.concurrency import background_tasks, cancel_all, gather_or_cancel
from voxfleet_shared.config import ModelConfig

REPLICAS = 2

_SETTINGS = {
    "defaults": {"transcription": "whisper", "chat": "chat", "speech": "piper"},
    "bus": {"cache_mb": 0},  # So that all the work is really done.
    "drain_s": 180,  # A busy machine may be slow to finish.
}


class Fleet:
    def __init__(self, folder: Path, engine: str, on_demand: bool = False) -> None:
        self.redis = ChaosRedis(folder)
        self.balancer = Balancer()
        self.replicas: list[Replica] = []
        """Those that have ended too."""
        self.folder = folder
        self._on_demand = on_demand
        loading = {"load": "on-demand", "idle_s": 0.1} if on_demand else {}
        self._models = {name: each | loading for name, each in model_settings(engine).items()}
        self._roles = [GATEWAY, *sorted({stage.role for stage in served_stages()})]
        self._numbers = itertools.count(1)
        self._admissions: list[asyncio.Task[None]] = []

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Whatever still runs after the block is killed."""
        self._configure()
        await self.redis.start()
        async with contextlib.aclosing(self.redis), contextlib.aclosing(self.balancer):
            try:
                yield
            finally:
                await cancel_all(self._admissions)
                await gather_or_cancel(replica.kill() for replica in self.alive())
                for replica in self.replicas:
                    replica.proxy.close()

    def supervised(self) -> contextlib.AbstractAsyncContextManager[None]:
        return background_tasks(self._replace_the_dead())

    def alive(self, role: str | None = None) -> list[Replica]:
        return [m for m in self.replicas if m.status is None and role in (None, m.role)]

    async def start(self, role: str, **variables: str) -> Replica:
        name, proxy = f"{role}-{next(self._numbers)}", Proxy(self.redis.socket)
        await proxy.start()
        command = [*VOXFLEET, *([GATEWAY] if role == GATEWAY else ["worker", role])]
        command += ["--config", "fleet.yaml", "--redis-url", proxy.url]
        variables["HF_HUB_CACHE"] = str(self.folder / "hub")
        environment = isolated_environment(self.folder, **variables)
        process = Process(command, self.folder / f"{name}.log", environment)
        self.replicas.append(replica := Replica(name, role, process, proxy))
        if role == GATEWAY:
            self._admissions.append(asyncio.create_task(self.balancer.admit(replica)))
        return replica

    async def workers(self, role: str) -> dict[str, Replica]:
        """The ready ones, by the ids that they announce. On demand, those with a model loaded."""
        by_pid = {replica.pid: replica for replica in self.alive(role)}
        with contextlib.suppress(httpx2.HTTPStatusError):  # The gateway has no Redis just now.
            listed = (await self.balancer.get("/v1/fleet")).json()["workers"]
            known = (each for each in listed if each["pid"] in by_pid)
            ready = (each for each in known if self._on_demand or _is_ready(each))
            return {each["id"]: by_pid[each["pid"]] for each in ready}
        return {}

    async def until_ready(self, *roles: str) -> None:
        """Wait for a spare in each of the roles; by default, in all."""

        async def is_ready(role: str) -> bool:
            if self._on_demand and role != GATEWAY:
                return sum([await each.is_ready() for each in self.alive(role)]) >= REPLICAS
            ready = self.balancer.gateways if role == GATEWAY else await self.workers(role)
            return len(ready) >= REPLICAS

        for role in roles or self._roles:
            await until(functools.partial(is_ready, role), every_s=0.25)

    def unloads(self, model: str = "", role: str | None = None) -> int:
        """How often a worker has begun to unload a model."""
        logs = (each.process.output for each in self.replicas if role in (None, each.role))
        return sum(log.count(f"unloading {model}") for log in logs)

    def _configure(self) -> None:
        models = [ModelConfig.model_validate(model) for model in self._models.values()]
        steady_hub_cache(self.folder / "hub", models)
        (self.folder / "fleet.yaml").write_text(json.dumps(_SETTINGS | {"models": self._models}))

    async def _replace_the_dead(self) -> NoReturn:
        while True:
            for replica in self.replicas:
                if replica.status is not None and not replica.expects_exit:
                    raise ChildProcessError(f"{replica.name} exited by itself ({replica.status})")
            for role in self._roles:
                while len(self.alive(role)) < REPLICAS:
                    await self.start(role)
            await asyncio.sleep(0.2)


def _is_ready(worker: dict[str, Any]) -> bool:
    models = {stage.model for stage in served_stages() if stage.role == worker["role"]}
    return worker["state"] == "ready" and set(worker["models"]) == models
