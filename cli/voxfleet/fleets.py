"""Chooses the fleet that a command uses: the running one, or a private one that it starts."""

import asyncio
import contextlib
import secrets
import sys
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

import httpx2
from pydantic import SecretStr

from voxfleet.client import FleetClient
from voxfleet.discovery import find_fleet, is_starting
from voxfleet.errors import requiring_extra
from voxfleet.supervisor.fleet import FleetPlan, make_plan, running_fleet
from voxfleet_shared.aliases import ALIASES
from voxfleet_shared.config import ModelConfig, Settings
from voxfleet_shared.messages import Capability
from voxfleet_shared.serving import listen, url_of

PRIVATE_MODEL = "model"

_PRIVATE_JOB_SETTINGS = {"at_once": 4, "lease_s": 2}
"""An interrupt kills the gateway, so short leases let the next run resume its jobs quickly."""


@dataclass(frozen=True)
class FleetTarget:
    location: str | FleetPlan
    """The URL of a running fleet, or the plan of one to start."""
    model: str
    """The requested model's name in that fleet."""
    key: SecretStr | None

    @contextlib.asynccontextmanager
    async def client(self) -> AsyncIterator[httpx2.AsyncClient]:
        async with contextlib.AsyncExitStack() as stack:
            if isinstance(url := self.location, FleetPlan):
                listener = stack.enter_context(listen("127.0.0.1", 0))
                await stack.enter_async_context(running_fleet(url, listener))
                url = url_of(listener)
            yield await stack.enter_async_context(FleetClient(url, self.key))


def private_fleet(settings: Settings, model: ModelConfig, **others: ModelConfig) -> FleetTarget:
    """A random key acts as `default`, and keeps this machine's other users from that data."""
    models, key = {PRIVATE_MODEL: model} | others, SecretStr(secrets.token_hex(16))
    own = {"models": models, "defaults": {}, "replicas": {}, "redis_url": None}
    private = {"api_key": key, "keys": {}, "log_level": "warning"}
    return FleetTarget(make_plan(settings.model_copy(update=own | private)), PRIVATE_MODEL, key)


def choose_fleet(
    url: str | None,
    settings: Settings,
    configured: bool,
    model: str,
    capability: Capability,
    private_dir: Path | None = None,
) -> FleetTarget:
    """A private fleet keeps its jobs in `private_dir`, so that no other fleet resumes them."""
    if not url and is_starting(settings):
        print("Waiting for the fleet that is starting.", file=sys.stderr)
    if found := asyncio.run(find_fleet(url, settings)):
        if configured:
            print(f"Using the fleet at {found[0]}, which has its own models.", file=sys.stderr)
        return FleetTarget(found[0], model, settings.api_key)
    print("No fleet is running, so starting one.", file=sys.stderr)
    jobs = settings.jobs.model_copy(update=_PRIVATE_JOB_SETTINGS if private_dir else {"at_once": 0})
    own = settings.model_copy(update={"data_dir": private_dir or settings.data_dir, "jobs": jobs})
    others = _speaker_model(settings) if capability is Capability.DIARIZATION else {}
    return private_fleet(own, _resolve_model(model, settings, capability), **others)


def _resolve_model(name: str, settings: Settings, capability: Capability) -> ModelConfig:
    if name in ALIASES and name not in settings.models:
        name = _default_model(settings, capability) or ""
        if capability is Capability.DIARIZATION:  # With a speaker model, any ASR model can diarize.
            name = name or _default_model(settings, Capability.TRANSCRIPTION) or ""
        name = name or next(iter(settings.models))
    bundle = next((each.bundle for each in settings.models.values() if each.bundle), None)
    return settings.models.get(name) or ModelConfig(source=[name], bundle=bundle)


def _default_model(settings: Settings, capability: Capability) -> str | None:
    with requiring_extra():
        from voxfleet_services.registry import may_support

    capable = (name for name, config in settings.models.items() if may_support(config, capability))
    return settings.defaults.get(capability) or next(capable, None)


def _speaker_model(settings: Settings) -> dict[str, ModelConfig]:
    with requiring_extra():
        from voxfleet_services.provisioning.sources import locate
        from voxfleet_services.registry import may_support

    needed = Capability.SPEAKER_EMBEDDING
    chosen = [settings.models[name]] if (name := settings.defaults.get(needed)) else []
    for config in [*chosen, *settings.models.values()]:
        family = may_support(config, needed) and locate(config, settings.cache_dir, roles=()).family
        if family and needed in family.capabilities:
            return {"speaker": config}
    return {}
