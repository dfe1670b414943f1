"""Keeps a call's on-demand models loaded, from its opening to its end."""

import asyncio
import contextlib
from typing import NoReturn

from voxfleet_gateway.backend import Backend
from voxfleet_gateway.session.config import SessionConfig
from voxfleet_gateway.session.context import CallContext
from voxfleet_shared.concurrency import race
from voxfleet_shared.errors import VoxfleetError
from voxfleet_shared.messages import Capability


async def keep_models_loaded(call: CallContext, reconfigured: asyncio.Event) -> NoReturn:
    """A model that cannot be had is reported by the turn that needs it."""
    backend, demand = call.backend, call.backend.registry.demand
    while True:
        reconfigured.clear()
        config = call.config
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(VoxfleetError):
                stack.enter_context(demand.using(*_input_models(backend, config)))
            if not config.transcribe_only:
                with contextlib.suppress(VoxfleetError):
                    chat = backend.catalog.name_of(config.response.model, Capability.CHAT)
                    stack.enter_context(demand.using(chat))
            if not config.transcribe_only and config.response.speaks:
                with contextlib.suppress(VoxfleetError):
                    speech = await config.response.speech_request(backend)
                    stack.enter_context(demand.using(speech.selection.default.model.name))
                    del speech  # Or it would keep a replaced model's workers for the whole call.
            await race(reconfigured.wait(), backend.wait_for_reload())


def _input_models(backend: Backend, config: SessionConfig) -> list[str]:
    catalog = backend.catalog
    names = [catalog.name_of(config.transcription.model, Capability.TRANSCRIPTION)]
    if (card := catalog.card(names[0])) and (fallback := catalog.fallback_for(card)):
        names.append(fallback.name)
    if config.turn_detection and config.turn_detection.semantic:
        names += filter(None, [catalog.default(Capability.TURN_DETECTION)])
    return names
