"""One model's place in a worker process: it loads the model, announces it and runs its loop."""

import asyncio
import logging
import os
import socket
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from voxfleet_services.cores import Cores
from voxfleet_services.devices import choose_device
from voxfleet_services.roles.decoder import Decoder
from voxfleet_services.roles.encoder import Encoder
from voxfleet_services.roles.handler import Handler
from voxfleet_services.runtime import Runtime
from voxfleet_services.sources import LocatedModel, locate
from voxfleet_services.worker.loop import WorkerLoop
from voxfleet_shared.bus.connection import Bus
from voxfleet_shared.bus.consumer import Consumer
from voxfleet_shared.bus.keys import Stage
from voxfleet_shared.bus.roster import announce
from voxfleet_shared.bus.tensors import TensorStore
from voxfleet_shared.concurrency import in_background, unless_stopped
from voxfleet_shared.config import Settings
from voxfleet_shared.errors import SetupError
from voxfleet_shared.messages import Announcement, Role

log = logging.getLogger(__name__)

_HANDLERS: dict[Role, Callable[[LocatedModel, Runtime, TensorStore], Handler]] = {
    Role.ENCODER: Encoder.load,
    Role.DECODER: Decoder.load,
}


class Station:
    def __init__(
        self, worker: str, stage: Stage, settings: Settings, bus: Bus, busy_marker: Path | None
    ) -> None:
        self.stage = stage
        self._settings = settings
        self._bus = bus
        self._consumer = Consumer(bus, stage, settings.bus.lease_s)
        self._config = settings.models[stage.model]
        self._placement = self._config.placement(stage.role)
        self._runtime = Runtime(
            device=choose_device(self._placement.device),
            dtype=self._placement.dtype or "auto",
            fast_path=self._config.fast_path,
            cores=Cores(self._placement.threads, busy_marker),
        )
        self._announcement = Announcement(
            worker=worker,
            role=stage.role,
            model=stage.model,
            host=socket.gethostname(),
            pid=os.getpid(),
        )

    @property
    def ready(self) -> bool:
        return self._announcement.state == "ready"

    async def run(self, stop: asyncio.Event) -> None:
        async with in_background(self._keep_announcing()):
            if handler := await unless_stopped(self._load(), stop):
                await WorkerLoop(self._consumer, handler, self._settings.bus).run(stop)

    async def leave(self) -> None:
        """Tell gateways not to wait for this worker to come back."""
        self._update(state="stopped")
        await self._bus.if_reachable(self._announce)

    async def _load(self) -> Handler:
        model = await asyncio.to_thread(locate, self._config, self._settings.cache_dir)
        self._update(card=await asyncio.to_thread(model.family.describe, model.checkpoint))
        await self._bus.persist(self._announce)  # Other weights are refused before the slow part.
        load = _HANDLERS[self.stage.role]
        try:
            handler = await self._runtime.compute(
                lambda: load(model, self._runtime, TensorStore(self._bus))
            )
            await handler.check()
        except (RuntimeError, MemoryError) as error:  # How the runtimes say that memory ran out.
            where = f"{model.checkpoint.source} on {self._runtime.device}"
            raise SetupError(f"cannot run {where}: {error!r}") from None
        handler.batch_size = self._placement.batch_size or handler.batch_size
        capacity = handler.batch_size * handler.concurrency
        self._update(state="ready", variant=handler.variant, capacity=capacity)
        await self._bus.persist(self._announce)
        log.info(
            "serving %s on %s (%s)", model.checkpoint.source, self._runtime.device, handler.variant
        )
        return handler

    def _update(self, **changes: object) -> None:
        self._announcement = self._announcement.model_copy(update=changes)

    async def _announce(self) -> None:
        self._update(in_flight=len(self._consumer.held))
        await announce(self._bus, self._announcement, self._settings.bus.lease_s)

    async def _keep_announcing(self) -> NoReturn:
        while True:
            await self._bus.persist(self._announce)
            await asyncio.sleep(self._settings.bus.lease_s / 6)
