"""Loads a model when a gateway needs it, and unloads it when it has been idle.

`serve` loads it into worker processes, and a lone worker into its own.
"""

import asyncio
import contextlib
import gc
import logging
import secrets
import sys
import time
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import AbstractAsyncContextManager
from typing import NoReturn

from voxfleet_services.checkpoint.progress import PROGRESS, DownloadProgress
from voxfleet_services.provisioning.sources import LocatedModel, locate
from voxfleet_services.runtime.devices import choose_device
from voxfleet_shared.bus.connection import Bus
from voxfleet_shared.bus.demand import wait_for_demand, wait_until_idle
from voxfleet_shared.bus.registry import announce_loader
from voxfleet_shared.concurrency import background_tasks, race, run_unless_stopped, to_daemon_thread
from voxfleet_shared.config import Settings
from voxfleet_shared.errors import ModelLostError, SetupError, VoxfleetError
from voxfleet_shared.memory import release_memory
from voxfleet_shared.messages import LoaderStatus, ModelCard, Role

log = logging.getLogger(__name__)

Load = Callable[[Settings, tuple[Role, ...]], AbstractAsyncContextManager[object]]
"""Runs a model's roles during the block, which starts when they are ready."""

_MAX_BACKOFF_S = 60
_MAX_LOAD_S = 1800
"""Requests wait for a load with no limit of their own, so one that hangs must fail."""
_ABSENT_RETRY_S = 600
_PROGRESS_S, _PROGRESS_LOG_S = 0.25, 5


class OnDemandLoader:
    def __init__(
        self,
        settings: Settings,
        model: str,
        roles: Collection[Role],
        card: ModelCard,
        announced: asyncio.Event,
    ) -> None:
        """`card` is from `describe_without_download`. `announced` is set once Redis has it."""
        self._settings = settings
        self._config = settings.models[model]
        self._wanted = roles
        self._changed = asyncio.Event()
        self._in_use = asyncio.Lock()
        """Held while the model may have work, which a stop must wait for."""
        self._announced = announced
        self._status = LoaderStatus(
            loader=secrets.token_hex(4), model=model, roles=self._roles_in(card), model_card=card
        )

    async def run(self, load: Load, stop: asyncio.Event, preload: bool = False) -> None:
        """Return once `stop` is set, and the model has finished its work.

        With `preload`, the first load waits for no demand, and its failure is raised.
        """

        async def serve() -> None:
            if preload:
                await self._load_until_idle(bus, load, stop)
            await self._load_repeatedly(bus, load, stop)

        async def stopped() -> None:
            await stop.wait()
            async with self._in_use:
                pass

        async with contextlib.aclosing(Bus(self._settings.required_redis_url())) as bus:
            try:
                async with background_tasks(self._keep_announcing(bus)):
                    await race(serve(), stopped())
            finally:
                self._update(state="stopped")
                await bus.best_effort(lambda: self._announce(bus))

    async def _load_repeatedly(self, bus: Bus, load: Load, stop: asyncio.Event) -> None:
        name, failures = self._status.model, 0
        while not stop.is_set():
            self._update(state="unloaded")
            await wait_for_demand(bus, name)
            try:
                await self._load_until_idle(bus, load, stop)
                failures = 0
            except ModelLostError:
                raise
            except Exception as error:  # The other models must go on.
                is_expected = isinstance(error, VoxfleetError | OSError)
                log.error("cannot load %s: %s", name, error, exc_info=not is_expected)
                self._update(state="failed", error=str(error) or repr(error), progress=None)
                failures += 1
            _release_model_memory()
            if failures:
                # Within two leases every gateway fails its requests, and their demand expires.
                backoff_s = min(2**failures, _MAX_BACKOFF_S)
                await asyncio.sleep(2 * self._settings.bus.lease_s + backoff_s)

    async def _load_until_idle(self, bus: Bus, load: Load, stop: asyncio.Event) -> None:
        name, started = self._status.model, time.monotonic()
        log.info("loading %s on demand", name)
        self._update(state="loading")
        async with self._reporting_downloads():
            model = await to_daemon_thread(self._locate)
        if (card := model.card).is_absent:
            await self._do_without(card)
            return
        self._update(model_card=card, roles=self._roles_in(card), state="loading", progress=None)
        self._config = config = model.pinned_config
        models = self._settings.models | {name: config}
        settings = self._settings.model_copy(update={"models": models})
        async with contextlib.AsyncExitStack() as last, contextlib.AsyncExitStack() as loaded:
            async with _load_deadline():
                await to_daemon_thread(lambda: model.export(self._wanted, choose_device(None)))
                await loaded.enter_async_context(load(settings, self._status.roles))
            await last.enter_async_context(self._in_use)
            self._update(state="loaded", error=None)
            log.info("loaded %s in %.1f s", name, time.monotonic() - started)
            idle = wait_until_idle(bus, name, config.idle_s, settings.bus.lease_s)
            await run_unless_stopped(idle, stop)
            if not stop.is_set():
                log.info("unloading %s, which has been idle for %g s", name, config.idle_s)
            self._update(state="unloaded")  # Tasks that come meanwhile wait for the next load.

    async def _do_without(self, absent: ModelCard) -> None:
        """Gateways leave an optional model out for a while, and then a request may try again."""
        card, error = self._status.model_card, "its files were refused, or could not be downloaded"
        self._update(model_card=absent, state="failed", error=error, progress=None)
        await asyncio.sleep(_ABSENT_RETRY_S)
        self._update(model_card=card)

    def _locate(self) -> LocatedModel:
        model = locate(self._config, self._settings.cache_dir, self._wanted)
        _ = model.card  # It may need further downloads.
        return model

    @contextlib.asynccontextmanager
    async def _reporting_downloads(self) -> AsyncIterator[None]:
        async def report() -> NoReturn:
            log_at = 0.0
            while True:
                await asyncio.sleep(_PROGRESS_S)
                if (fraction := progress.fraction) is None or progress.total_bytes < 1e6:
                    continue
                self._update(state="downloading", progress=round(fraction, 3))
                if time.monotonic() > log_at:
                    log_at, size_mb = time.monotonic() + _PROGRESS_LOG_S, progress.total_bytes / 1e6
                    model = self._status.model
                    log.info("downloading %s: %d%% of %.0f MB", model, 100 * fraction, size_mb)

        token = PROGRESS.set(progress := DownloadProgress())
        try:
            async with background_tasks(report()):
                yield
        finally:
            PROGRESS.reset(token)

    def _roles_in(self, card: ModelCard) -> tuple[Role, ...]:
        return tuple(role for role in card.roles if role in self._wanted)

    def _update(self, **changes: object) -> None:
        self._status = self._status.model_copy(update=changes)
        self._changed.set()

    async def _announce(self, bus: Bus) -> None:
        await announce_loader(bus, self._status, self._settings.bus.lease_s)

    async def _keep_announcing(self, bus: Bus) -> NoReturn:
        while True:
            self._changed.clear()
            await bus.retry(lambda: self._announce(bus))
            self._announced.set()
            await race(self._changed.wait(), asyncio.sleep(self._settings.bus.lease_s / 3))


@contextlib.asynccontextmanager
async def _load_deadline() -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(_MAX_LOAD_S) as deadline:
            yield
    except TimeoutError:
        if not deadline.expired():
            raise
        raise SetupError(f"it was still loading after {_MAX_LOAD_S:g} s") from None


def _release_model_memory() -> None:
    gc.collect()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()
    release_memory()
