"""A real gateway and bus in the test's own loop, with a stub vocoder."""

import contextlib

import httpx2

from tests.support.stubs import running_worker, worker_status
from voxfleet_gateway.app import create_app
from voxfleet_gateway.jobs.store import JobBackend
from voxfleet_shared.bus.keys import ModelStage
from voxfleet_shared.bus.registry import announce
from voxfleet_shared.config import Settings
from voxfleet_shared.http_server import http_server
from voxfleet_shared.messages import Capability, Role
from voxfleet_shared.serving import listen, url_of

SPEECH = {"model": "tts-1", "voice": "alloy", "response_format": "pcm"}
_CARD = {
    "voices": {"en": ("anna", "bob"), "de": ("dora",), "ru": ("rita",)},
    "stock_voices": {"en": {"woman": "anna"}},
}
FAST = {
    "voices": {
        "en": ("anna", "bob"),
        "de": ("dora", "dirk"),
        "el": ("eleni",),
        "fr": ("fanny",),
        "ru": ("rita", "ruslan"),
    },
    "stock_voices": {
        "en": {"woman": "anna", "man": "bob"},
        "de": {"woman": "dora", "man": "dirk"},
        "ru": {"woman": "rita", "man": "ruslan"},
    },
}
FINE = {
    "voices": {"en": ("heart", "bella", "mike"), "fr": ("fleur",)},
    "stock_voices": {"en": {"alloy": "heart", "woman": "bella", "man": "mike"}},
    "high_quality": True,
    "blends_voices": True,
    "speed_range": (0.8, 1.25),
}


def vocoder_status(model, **fields):
    """`fields` are those of its card."""
    worker = worker_status(model, role=Role.VOCODER, model=model, capacity=4)
    own = {"roles": (Role.VOCODER,), "capabilities": (Capability.SPEECH,)}
    return worker.model_copy(update={"card": worker.card.model_copy(update=own | fields)})


@contextlib.asynccontextmanager
async def tts_gateway(bus, vocoder, cards=None, **settings):
    """Gives a client, whose `backend` is the gateway's. The vocoder serves each of `cards`."""
    cards = cards or {"model": _CARD}
    for model, fields in cards.items():
        await announce(bus, vocoder_status(model, **fields), lease_s=60)
    bus_settings = {"lease_s": 60} | settings.pop("bus", {})  # Each is announced only once.
    backend = JobBackend(Settings(**settings, bus=bus_settings))
    with listen("127.0.0.1", 0) as listener:
        async with contextlib.AsyncExitStack() as stack:
            await stack.enter_async_context(backend.running())
            for model in cards:
                worker = running_worker(bus, vocoder, ModelStage(model, Role.VOCODER))
                await stack.enter_async_context(worker)
            await stack.enter_async_context(
                http_server(create_app(backend), listener, backend.settings)
            )
            client = httpx2.AsyncClient(base_url=url_of(listener), timeout=60, trust_env=False)
            await stack.enter_async_context(client)
            await backend.registry.refresh()
            client.backend = backend
            yield client
