"""A real gateway and bus in the test's own loop, with a stub vocoder."""

import contextlib

import httpx2

from tests.support.stubs import running_worker, worker_status
from voxfleet_gateway.app import create_app
from voxfleet_gateway.jobs.store import JobBackend
from voxfleet_shared.bus.keys import ModelStage
from voxfleet_shared.bus.registry import announce
from voxfleet_shared.config import Settings
from voxfleet_shared.messages import Capability, Role
from voxfleet_shared.serving import http_server, listen, url_of

SPEECH = {"model": "tts-1", "voice": "alloy", "response_format": "pcm"}
_VOICES = {"en": ("anna", "bob"), "de": ("dora",), "ru": ("rita",)}


@contextlib.asynccontextmanager
async def tts_gateway(bus, vocoder, **settings):
    """Gives a client, whose `backend` is the gateway's."""
    worker = worker_status(role=Role.VOCODER, capacity=4)
    own = {"roles": (Role.VOCODER,), "capabilities": (Capability.SPEECH,), "voices": _VOICES}
    card = worker.card.model_copy(update=own | {"stock_voices": {"en": {"woman": "anna"}}})
    await announce(bus, worker.model_copy(update={"card": card}), lease_s=60)
    backend = JobBackend(Settings(**settings, bus={"lease_s": 60}))  # It is announced only once.
    with listen("127.0.0.1", 0) as listener:
        async with (
            backend.running(),
            running_worker(bus, vocoder, ModelStage("model", Role.VOCODER)),
            http_server(create_app(backend), listener, backend.settings),
            httpx2.AsyncClient(base_url=url_of(listener), timeout=60, trust_env=False) as client,
        ):
            await backend.registry.refresh()
            client.backend = backend
            yield client
