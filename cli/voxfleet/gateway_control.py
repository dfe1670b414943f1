"""A gateway's part in a reload: for its supervisor, or for the command when it runs alone."""

import asyncio
import contextlib
import logging
import shutil
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from voxfleet.control import (
    Message,
    ServerInfo,
    accepting_reloads,
    control_server,
    make_private_folder,
)
from voxfleet_gateway.backend import Backend
from voxfleet_shared.config import Settings
from voxfleet_shared.config_changes import ConfigChanges, compare_settings
from voxfleet_shared.errors import SetupError

log = logging.getLogger(__name__)


@contextlib.asynccontextmanager
async def reloading_child(
    load: Callable[[], Settings], socket: Path, backend: Backend
) -> AsyncIterator[None]:
    async def handle(request: Message) -> Message:
        if request["command"] == "reload":
            backend.reconfigure((await _read_changes(load, backend)).settings)
        else:
            await backend.wait_until_unused(request["model"], request["generation"])
        return {}

    async with contextlib.AsyncExitStack() as stack:
        with contextlib.suppress(OSError):  # A reload reports it. The gateway must serve anyway.
            await stack.enter_async_context(control_server(socket, handle))
        yield


@contextlib.asynccontextmanager
async def reloading_lone_gateway(
    load: Callable[[], Settings], info: ServerInfo, backend: Backend
) -> AsyncIterator[None]:
    """It starts no workers, so it takes on a model or a generation only once that has some."""
    one_at_a_time = asyncio.Lock()

    async def handle(_: Message) -> Message:
        async with one_at_a_time:
            changes = await _read_changes(load, backend)
            notes = _check_workers(backend, changes.settings)
            backend.reconfigure(changes.settings)
        log.info("reloaded: %s", "; ".join(changes.report()))
        return {"report": [*changes.report(), *notes]}

    async with contextlib.AsyncExitStack() as stack:
        try:
            stack.callback(shutil.rmtree, folder := make_private_folder(), ignore_errors=True)
        except OSError as error:
            log.warning("'voxfleet reload' will not work: %s", error)
        else:
            await stack.enter_async_context(accepting_reloads(folder, info, handle))
        yield


async def _read_changes(load: Callable[[], Settings], backend: Backend) -> ConfigChanges:
    new = await asyncio.to_thread(load)
    await backend.registry.refresh()  # So that the very next request finds the new workers.
    return compare_settings(backend.settings, new)


def _check_workers(backend: Backend, new: Settings) -> list[str]:
    """Raise unless each new model has workers, and say which others are left to the operator."""
    running, notes = backend.settings.models, []
    for name, config in new.models.items():
        if name not in running or running[name].generation != config.generation:
            if not backend.registry.can_serve(name, config.generation):
                raise SetupError(
                    f"the model '{name}' (generation {config.generation}) has no ready workers, "
                    "and a lone gateway starts none; start them first"
                )
        elif running[name] != config:
            notes.append(f"The workers of '{name}' keep their settings until you restart them.")
    if new.replicas != backend.settings.replicas:
        notes.append("Only 'voxfleet serve' acts on replicas.")
    return notes
