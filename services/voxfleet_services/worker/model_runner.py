"""Runs one model in a worker process: loads it, announces it and runs its batching loop."""

import asyncio
import contextlib
import logging
import os
import socket
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from voxfleet_services.provisioning.sources import LocatedModel, locate
from voxfleet_services.registry import configured_device
from voxfleet_services.roles.decoder import open_decoder
from voxfleet_services.roles.encoder import open_encoder
from voxfleet_services.roles.handler import Handler, WorkerContext
from voxfleet_services.roles.speech_tokens import open_speech_tokens
from voxfleet_services.roles.vocoder import open_vocoder
from voxfleet_services.runtime import Runtime
from voxfleet_services.runtime.cpu import Cores
from voxfleet_services.runtime.devices import choose_device
from voxfleet_services.worker.loop import WorkerLoop
from voxfleet_shared.bus.connection import Bus
from voxfleet_shared.bus.consumer import Consumer
from voxfleet_shared.bus.keys import ModelStage
from voxfleet_shared.bus.registry import announce
from voxfleet_shared.bus.tensors import TensorStore
from voxfleet_shared.concurrency import background_tasks, race
from voxfleet_shared.config import Settings
from voxfleet_shared.errors import SetupError
from voxfleet_shared.memory import collecting_seldom
from voxfleet_shared.messages import Role, WorkerStatus

log = logging.getLogger(__name__)

_HANDLERS: dict[Role, Callable[[WorkerContext], AbstractAsyncContextManager[Handler]]] = {
    Role.ENCODER: open_encoder,
    Role.DECODER: open_decoder,
    Role.SPEECH_TOKENS: open_speech_tokens,
    Role.VOCODER: open_vocoder,
}


class MissingRoleError(SetupError):
    pass


class ModelRunner:
    def __init__(
        self,
        worker: str,
        stage: ModelStage,
        settings: Settings,
        bus: Bus,
        busy_marker: Path | None,
        ready: asyncio.Event,
    ) -> None:
        """`ready` is set once the model has been loaded and announced."""
        self.stage = stage
        self._settings = settings
        self._bus = bus
        self._config = settings.models[stage.model]
        queues = replace(stage, generation=self._config.generation)
        self._consumer = Consumer(bus, queues, settings.bus.lease_s, worker)
        placement = self._config.placement(stage.role)
        self._runtime = Runtime(
            device=choose_device(configured_device(self._config, stage.role)),
            dtype=placement.dtype or "auto",
            engine=self._config.engine,
            fast_path=self._config.fast_path,
            cuda_graphs=self._config.cuda_graphs is not False,
            batch_size=placement.batch_size,
            memory_gb=placement.memory_gb,
            cores=Cores(placement.threads, busy_marker),
        )
        self._status = WorkerStatus(
            worker=worker,
            role=stage.role,
            model=stage.model,
            generation=self._config.generation,
            host=socket.gethostname(),
            pid=os.getpid(),
        )
        self._ready = ready

    async def run(self, stop: asyncio.Event, loading: asyncio.Lock) -> None:
        """A process loads one model at a time, because libraries change global state meanwhile."""

        async def drain_deadline() -> None:
            await stop.wait()
            if self._ready.is_set():
                await asyncio.sleep(self._settings.drain_s)

        async with background_tasks(self._keep_announcing()):
            await race(self._serve(stop, loading), drain_deadline())

    async def leave(self) -> None:
        """Tell gateways not to wait for this worker to come back."""
        self._update(state="stopped")
        await self._bus.best_effort(self._announce)

    async def _serve(self, stop: asyncio.Event, loading: asyncio.Lock) -> None:
        role, cache_dir = self.stage.role, self._settings.cache_dir
        model = await asyncio.to_thread(locate, self._config, cache_dir, [role])
        card = await asyncio.to_thread(lambda: model.card)
        if role not in card.roles:
            raise MissingRoleError(f"the model '{self.stage.model}' has no {role}")
        self._update(card=card)
        await self._bus.retry(self._announce)  # Mismatched weights are refused before loading.
        async with contextlib.AsyncExitStack() as stack:
            async with loading:
                with collecting_seldom():
                    handler = await self._load(model, stack)
            capacity = handler.batch_size * handler.concurrency
            self._update(state="ready", variant=handler.variant, capacity=capacity)
            await self._bus.retry(self._announce)
            self._ready.set()
            source, device = model.checkpoint.source, self._runtime.device
            log.info("serving %s on %s (%s)", source, device, handler.variant)
            if role is Role.DECODER and self._runtime.shares_cores:
                self._consumer.defer_partial_batches(Role.ENCODER)
            # A job's text chunk takes many times as long as a call's token chunk.
            self._consumer.isolates_jobs = role is Role.VOCODER
            loop = WorkerLoop(self._consumer, handler, self._settings.bus, self._runtime.heartbeat)
            await loop.run(stop)

    async def _load(self, model: LocatedModel, stack: contextlib.AsyncExitStack) -> Handler:
        store = TensorStore(self._bus)
        context = WorkerContext(model, self._runtime, store, self._consumer.send_delta)
        try:
            handler = await stack.enter_async_context(_HANDLERS[self.stage.role](context))
            await handler.check()
        except (RuntimeError, MemoryError) as error:  # The runtimes' out-of-memory errors.
            where = f"{model.checkpoint.source} on {self._runtime.device}"
            raise SetupError(f"cannot run {where}: {error!r}") from None
        return handler

    def _update(self, **changes: object) -> None:
        self._status = self._status.model_copy(update=changes)

    async def _announce(self) -> None:
        self._update(in_flight=len(self._consumer.held))
        await announce(self._bus, self._status, self._settings.bus.lease_s)

    async def _keep_announcing(self) -> NoReturn:
        while True:
            await self._bus.retry(self._announce)
            await asyncio.sleep(self._settings.bus.lease_s / 6)
