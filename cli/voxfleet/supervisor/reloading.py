"""Reloads a running fleet.

1. Each new or changed model is fetched and started under a generation that the gateway ignores. A
   failure up to here stops those workers, and nothing has changed.
2. The gateway takes the new settings, and so the new generations, in one step.
3. A replaced or removed model's workers stop once the gateway has nothing that may use them.
"""

import asyncio
import contextlib
import functools
import itertools
import logging
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from typing import Any

from voxfleet.control import Message, ServerInfo, accepting_reloads, send_request
from voxfleet.supervisor.children import control_socket
from voxfleet.supervisor.fleet import Fleet, FleetPlan, ModelTask, make_plan
from voxfleet.supervisor.processes import GATEWAY, settings_json
from voxfleet_shared.concurrency import cancel_all, gather_or_cancel, to_daemon_thread
from voxfleet_shared.config import ModelConfig, Settings
from voxfleet_shared.config_changes import compare_settings
from voxfleet_shared.errors import SetupError, VoxfleetError
from voxfleet_shared.messages import ModelCard

log = logging.getLogger(__name__)

_GATEWAY_TIMEOUT_S = 120
"""The gateway may be restarting."""
_RETRY_S = 0.25


@contextlib.asynccontextmanager
async def reloading_fleet(
    settings: Settings, load: Callable[[], Settings], info: ServerInfo, fleet: Fleet
) -> AsyncIterator[None]:
    """`settings` are what `load` gave when the fleet was started."""
    async with (
        contextlib.aclosing(_Reloader(fleet, settings, load)) as reloader,
        accepting_reloads(fleet.folder, info, reloader.reload),
    ):
        yield


class _Reloader:
    def __init__(self, fleet: Fleet, settings: Settings, load: Callable[[], Settings]) -> None:
        self._fleet, self._load = fleet, load
        self._requested = settings
        """As the user wrote them, but for the changes that await a restart."""
        self._generations = itertools.count(max(it.generation for it in fleet.models.values()) + 1)
        self._one_at_a_time = asyncio.Lock()
        self._switching: asyncio.Task[None] | None = None
        self._background: set[asyncio.Task[None]] = set()

    async def aclose(self) -> None:
        await cancel_all(self._background)

    async def reload(self, _: Message) -> Message:
        async with self._one_at_a_time:
            if self._switching:  # Its command may have been interrupted.
                await asyncio.wait([self._switching])
            try:
                report = await self._reload()
            except VoxfleetError as error:
                log.warning("not reloaded: %s", error.message)
                raise
        log.info("reloaded: %s", "; ".join(report))
        return {"report": report}

    async def _reload(self) -> list[str]:
        changes = compare_settings(self._requested, await to_daemon_thread(self._load))
        if not changes.applied:
            return changes.report()
        requested, running = changes.settings, self._fleet.models
        changed = {
            name: self._with_generation(config)
            for name, config in requested.models.items()
            if not self._is_unchanged(name, requested)
        }
        models = {it: changed.get(it) or self._fleet.settings.models[it] for it in requested.models}
        plan = await self._fetch(_with_models(requested, models), changed)
        settings = plan.settings.model_copy(update={"redis_url": self._fleet.settings.redis_url})
        started = await self._start(settings, plan.cards)
        replaced = [name for name in running if name in changed or name not in models]
        # From here on it must end as a whole, even if the command is interrupted.
        self._switching = self._in_background(self._switch(requested, settings, started, replaced))
        await asyncio.shield(self._switching)
        notes = [
            f"The optional model '{name}' could not be fetched, so the fleet does without it."
            for name, card in plan.cards.items()
            if card.is_absent
        ]
        if replaced:
            notes.append(f"Old workers stop when their work is done: {', '.join(replaced)}")
        return [*changes.report(), *notes]

    def _is_unchanged(self, name: str, new: Settings) -> bool:
        old = self._requested
        if old.models.get(name) != new.models[name]:
            return False
        roles = self._fleet.models[name].roles
        return all(old.replica_count(name, it) == new.replica_count(name, it) for it in roles)

    def _with_generation(self, config: ModelConfig) -> ModelConfig:
        """On a shared Redis, other gateways and workers know only the config's own generation."""
        if self._requested.redis_url:
            return config
        return config.model_copy(update={"generation": next(self._generations)})

    async def _fetch(self, settings: Settings, changed: Mapping[str, ModelConfig]) -> FleetPlan:
        """On-demand models are fetched too, or a bad one would be found only by a request."""
        if not changed:
            return FleetPlan(settings, {})
        log.info("preparing %s", ", ".join(changed))
        at_start = {name: config.at_start() for name, config in changed.items()}
        eager = _with_models(settings, settings.models | at_start)
        unchanged = settings.models.keys() - changed.keys()
        try:
            plan = await to_daemon_thread(functools.partial(make_plan, eager, unchanged))
        except OSError as error:
            raise SetupError(f"cannot prepare {', '.join(changed)}: {error}") from None
        on_demand = {name: config for name, config in changed.items() if config.on_demand}
        return FleetPlan(_with_models(settings, plan.settings.models | on_demand), plan.cards)

    async def _start(self, settings: Settings, cards: Mapping[str, ModelCard]) -> list[ModelTask]:
        """Start all the models, or none."""
        started: list[ModelTask] = []

        async def start(name: str, preload: bool = False) -> ModelTask:
            started.append(model := self._fleet.start_model(settings, name, cards[name], preload))
            await model.started()
            return model

        async def try_and_start(name: str) -> ModelTask:
            if not settings.models[name].on_demand or cards[name].is_absent:
                return await start(name)
            trial, old = await start(name, preload=True), self._fleet.models.get(name)
            if old and old.loaded.is_set() and self._requested.models[name].on_demand:
                return trial  # It is in use, so it stays loaded.
            await trial.stop()
            return await start(name)

        try:
            return await gather_or_cancel(map(try_and_start, cards))
        except BaseException:
            await asyncio.shield(self._in_background(_stop_all(started)))
            raise

    async def _switch(
        self, requested: Settings, settings: Settings, started: list[ModelTask], replaced: list[str]
    ) -> None:
        fleet = self._fleet
        try:
            await self._reconfigure_gateway(settings)
        except SetupError:
            await _stop_all(started)
            raise
        self._requested, fleet.settings = requested, settings
        for name in replaced:
            self._in_background(self._retire(fleet.models.pop(name)))
        fleet.models |= {model.name: model for model in started}

    async def _reconfigure_gateway(self, settings: Settings) -> None:
        """Its file is replaced first, so that a gateway which restarts has the settings too."""
        gateway = self._fleet.gateway
        former = gateway.files
        gateway.files = dict.fromkeys(former, settings_json(settings))
        try:
            gateway.write_files()
            async with asyncio.timeout(_GATEWAY_TIMEOUT_S):
                await self._ask_gateway(command="reload")
        except (SetupError, OSError) as error:
            gateway.files = former
            if isinstance(error, TimeoutError):  # It restarts with the former settings.
                await gateway.kill()
            cause = str(error) or f"it did not answer in {_GATEWAY_TIMEOUT_S} s"
            raise SetupError(f"cannot give the gateway its settings: {cause}") from None

    async def _retire(self, model: ModelTask) -> None:
        await self._ask_gateway(command="wait", model=model.name, generation=model.generation)
        await model.stop()
        log.info("the old workers of %s have stopped", model.name)

    async def _ask_gateway(self, **request: Any) -> None:
        """Both requests are safe to repeat, so this waits through a restart."""
        socket = control_socket(self._fleet.folder / GATEWAY)
        while True:
            with contextlib.suppress(OSError):
                await send_request(socket, **request)
                return
            await asyncio.sleep(_RETRY_S)

    def _in_background(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._background.add(task := asyncio.create_task(work))
        task.add_done_callback(self._background.discard)
        return task


async def _stop_all(models: list[ModelTask]) -> None:
    await gather_or_cancel(model.stop() for model in models)


def _with_models(settings: Settings, models: Mapping[str, ModelConfig]) -> Settings:
    return settings.model_copy(update={"models": models})
