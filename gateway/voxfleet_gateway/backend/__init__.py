"""The gateway's long-lived parts, which every request shares."""

import asyncio
import contextlib
import copy
from collections.abc import AsyncIterator
from typing import NoReturn, Self

from cachetools import TTLCache

from voxfleet_gateway.audio.vad import load_vad
from voxfleet_gateway.backend.keys import Keyring
from voxfleet_gateway.catalog import Catalog
from voxfleet_gateway.storage.records import LONGEST_SECRET_S, RecordStores, secrets_store
from voxfleet_gateway.storage.volume import Volume, keep_sweeping
from voxfleet_shared.bus import keys
from voxfleet_shared.bus.calls import keep_announcing_call
from voxfleet_shared.bus.connection import Bus
from voxfleet_shared.bus.dispatcher import Dispatcher
from voxfleet_shared.bus.registry import WorkerRegistry
from voxfleet_shared.bus.tensors import TensorBudget, TensorStore
from voxfleet_shared.concurrency import in_background
from voxfleet_shared.config import DEFAULT_KEY, Settings

_REMEMBERED_CLIPS = 4096
_UPLOAD_THREADS = 2


class Backend:
    def __init__(self: Self, settings: Settings) -> None:
        self.settings = settings
        self._bus = Bus(settings.required_redis_url(), settings.bus.worker_wait_s)
        self.registry = WorkerRegistry(self._bus, settings.bus)
        self.catalog = Catalog(settings, self.registry)
        self.dispatcher = Dispatcher(self._bus, self.registry, settings.bus.worker_wait_s)
        self.tensors = TensorStore(self._bus)
        self.budget = TensorBudget(self._bus, settings.bus)
        self.volume = Volume(settings)
        self.records = RecordStores(settings.for_key(DEFAULT_KEY), self.volume, DEFAULT_KEY)
        self.upload_threads = asyncio.Semaphore(_UPLOAD_THREADS)
        """Hold it to read a whole upload, or a few large ones would take every thread."""
        self._secrets = secrets_store(settings, self.volume)
        self.transcripts = TTLCache[str, str](_REMEMBERED_CLIPS, keys.CACHE_TTL_MS / 1000)
        """Of the clips that were sent to models that cannot hear."""
        self.vad = load_vad()
        self.live_transcriptions: set[object] = set()
        """The transcriptions that calls have under way."""
        self.keyring = Keyring(settings, self._secrets)
        self.key = DEFAULT_KEY
        self.by_key: dict[str, Self] = {DEFAULT_KEY: self}
        """The default key has a view of its own only if it has an entry in the settings."""
        self.by_key.update({name: self._as_seen_by(name) for name in settings.keys})

    def _as_seen_by(self, key: str) -> Self:
        """A route or a job gets only this, so it has no way to what another key has stored."""
        view = copy.copy(self)
        view.key, view.settings = key, self.settings.for_key(key)
        if key != DEFAULT_KEY:
            view.records = RecordStores(view.settings, self.volume, key)
        return view

    async def prioritise_calls(self) -> NoReturn:
        """Runs for as long as a call is open."""
        await keep_announcing_call(self._bus, self.settings.bus.lease_s)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        await self._bus.verify()
        async with (
            contextlib.aclosing(self._bus),
            contextlib.aclosing(self.dispatcher),
            in_background(
                self.registry.follow(),
                self.dispatcher.read_replies(),
                self.budget.keep_pins(),
                keep_sweeping([self._secrets.sweep], LONGEST_SECRET_S),
                *(each.records.keep_sweeping() for each in self.by_key.values()),
            ),
        ):
            yield
