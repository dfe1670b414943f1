"""The fleet that a command sends its work to: the running one, or a quiet one of its own."""

import asyncio
import contextlib
import sys
from collections.abc import AsyncIterator
from dataclasses import dataclass

import httpx2

from voxfleet.console import needing_models
from voxfleet.discovery import client_for, find_fleet, is_starting
from voxfleet.supervisor.fleet import running_fleet
from voxfleet.supervisor.plan import Plan, make_plan
from voxfleet_shared.aliases import ALIASES
from voxfleet_shared.config import ModelConfig, Settings
from voxfleet_shared.messages import Capability
from voxfleet_shared.serving import listen, url_of

PRIVATE_MODEL = "model"


@dataclass(frozen=True)
class Fleet:
    place: str | Plan
    """An address, or what to start."""
    model: str
    """What it knows the wanted model as."""

    @contextlib.asynccontextmanager
    async def client(self) -> AsyncIterator[httpx2.AsyncClient]:
        async with contextlib.AsyncExitStack() as stack:
            if isinstance(url := self.place, Plan):
                listener = stack.enter_context(listen("127.0.0.1", 0))
                await stack.enter_async_context(running_fleet(url, listener))
                url = url_of(listener)
            yield await stack.enter_async_context(client_for(url))


def private_fleet(settings: Settings, model: ModelConfig) -> Fleet:
    own = {"models": {PRIVATE_MODEL: model}, "defaults": {}, "replicas": {}, "redis_url": None}
    return Fleet(
        make_plan(settings.model_copy(update=own | {"log_level": "warning"})), PRIVATE_MODEL
    )


def choose_fleet(
    url: str | None, settings: Settings, configured: bool, model: str, capability: Capability
) -> Fleet:
    if not url and is_starting(settings):
        print("Waiting for the fleet that is starting.", file=sys.stderr)
    if found := asyncio.run(find_fleet(url, settings)):
        if configured:
            print(f"Using the fleet at {found[0]}, which has its own models.", file=sys.stderr)
        return Fleet(found[0], model)
    print("No fleet is running, so starting one.", file=sys.stderr)
    return private_fleet(settings, _model_named(model, settings, capability))


def _model_named(name: str, settings: Settings, capability: Capability) -> ModelConfig:
    if name in ALIASES and name not in settings.models:
        with needing_models():
            from voxfleet_services.registry import may_do

        able = (each for each, config in settings.models.items() if may_do(config, capability))
        name = settings.defaults.get(capability) or next(able, next(iter(settings.models)))
    return settings.models.get(name) or ModelConfig(source=[name])
