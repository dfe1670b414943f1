"""Starts the gateway and the workers as children, each with a file of resolved settings."""

import contextlib
import itertools
import json
import socket
import sys
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import httpx2
from pydantic import SecretStr

from voxfleet.supervisor.children import Child, Health, Slot
from voxfleet_shared.bus.keys import ModelStage
from voxfleet_shared.concurrency import background_tasks, gather_or_cancel
from voxfleet_shared.config import Settings
from voxfleet_shared.messages import Role
from voxfleet_shared.serving import listen, url_of

GATEWAY = "gateway"


@contextlib.asynccontextmanager
async def supervising(children: Sequence[Child], drain_s: float) -> AsyncIterator[None]:
    """A block that ends normally lets the children finish their work; any other kills them."""
    try:
        async with background_tasks(*(child.keep_running() for child in children)):
            yield
        await gather_or_cancel(child.stop(drain_s) for child in children)
    finally:
        await gather_or_cancel(child.kill() for child in children)


def settings_json(settings: Settings) -> str:
    return json.dumps(settings.model_dump(exclude_none=True), ensure_ascii=False, default=_as_text)


def _as_text(value: object) -> str:
    return value.get_secret_value() if isinstance(value, SecretStr) else str(value)


@dataclass(frozen=True)
class Processes:
    """Starts the gateway and the workers of one fleet."""

    folder: Path
    group: int
    http: httpx2.AsyncClient
    _numbers: Iterator[int] = field(default_factory=itertools.count)

    @contextlib.asynccontextmanager
    async def workers(
        self, model: str, settings: Settings, roles: Sequence[Role]
    ) -> AsyncIterator[None]:
        """The block starts when each has run the model once."""
        with contextlib.ExitStack() as probes:
            children = [
                self.child(settings, probes.enter_context(listen("127.0.0.1", 0)), stage)
                for stage in (ModelStage(model, role) for role in roles)
                for _ in range(settings.replica_count(model, stage.role))
            ]
            async with supervising(children, settings.drain_s):
                await gather_or_cancel(child.was_ready.wait() for child in children)
                yield

    def child(
        self,
        settings: Settings,
        listener: socket.socket,
        stage: ModelStage | None,
        wyoming: socket.socket | None = None,
    ) -> Child:
        """The worker for `stage`, or the gateway if there is none."""
        url = url_of(listener) + ("/readyz" if stage else "/healthz")

        async def probe() -> Health:
            try:
                response = await self.http.get(url)
            except httpx2.HTTPError:
                return Health.UNRESPONSIVE
            return Health.READY if response.is_success else Health.STARTING

        stem = self.folder / (f"{stage.role}-{next(self._numbers)}" if stage else GATEWAY)
        slot = Slot(stem, listener.fileno(), wyoming.fileno() if wyoming else None)
        config_file = stem.with_suffix(".json")
        files = {config_file: settings_json(settings)}
        # -P keeps the user's own files from being imported in place of a library.
        command = [sys.executable, "-P", "-m", "voxfleet"]
        command += ["worker", stage.role, "--model", stage.model] if stage else ["gateway"]
        command += ["--config", str(config_file), "--slot", str(slot)]
        name = str(stage or "gateway")
        return Child(name, command, self.group, probe, slot.error_file, slot.descriptors, files)
