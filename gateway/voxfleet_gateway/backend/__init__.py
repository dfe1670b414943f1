"""The gateway's long-lived state, which every request shares."""

import asyncio
import contextlib
import copy
import time
from collections.abc import AsyncIterator
from typing import NoReturn, Self

from cachetools import TTLCache
from prometheus_client import Histogram

from voxfleet_gateway.audio.vad import load_vad
from voxfleet_gateway.backend.api_keys import Keyring
from voxfleet_gateway.backend.calls import Calls
from voxfleet_gateway.catalog import Catalog
from voxfleet_gateway.limits import RateLimiter
from voxfleet_gateway.storage.records import MAX_SECRET_TTL_S, RecordStores, secrets_store
from voxfleet_gateway.storage.volume import Volume, sweep_forever
from voxfleet_shared.bus import keys
from voxfleet_shared.bus.connection import Bus
from voxfleet_shared.bus.dispatcher import Dispatcher
from voxfleet_shared.bus.registry import WorkerRegistry, announce_call_forever
from voxfleet_shared.bus.tensors import TensorBudget, TensorStore
from voxfleet_shared.concurrency import background_tasks
from voxfleet_shared.config import DEFAULT_KEY, Settings
from voxfleet_shared.errors import VoxfleetError
from voxfleet_shared.telemetry.probes import LATENCY_BUCKETS

TIME_TO_FIRST_TOKEN = Histogram(
    "voxfleet_first_token_seconds", "From a chat's start", ["model"], buckets=LATENCY_BUCKETS
)
TIME_TO_FIRST_AUDIO = Histogram(
    "voxfleet_first_audio_seconds", "From its first text chunk", ["model"], buckets=LATENCY_BUCKETS
)
_MAX_CACHED_TRANSCRIPTS = 4096
_MAX_VOICE_TRIALS, _VOICE_TRIAL_TTL_S = 1024, 600
_UPLOAD_THREADS = 2


class Backend:
    def __init__(self: Self, settings: Settings) -> None:
        self.settings = settings
        self._bus = Bus(settings.required_redis_url(), settings.bus.worker_wait_s)
        self.registry = WorkerRegistry(self._bus, settings.bus)
        self.catalog = Catalog(settings, self.registry)
        self.dispatcher = Dispatcher(self._bus, self.registry, settings.bus.worker_wait_s)
        self.tensors = TensorStore(self._bus)
        self.tensor_budget = TensorBudget(self._bus, settings.bus)
        self.volume = Volume(settings)
        self.records = RecordStores(settings.for_key(DEFAULT_KEY), self.volume, DEFAULT_KEY)
        self.upload_threads = asyncio.Semaphore(_UPLOAD_THREADS)
        """Acquire it to read a whole upload, or a few large ones would take every thread."""
        self._secrets = secrets_store(settings, self.volume)
        self.transcripts = TTLCache[str, str](_MAX_CACHED_TRANSCRIPTS, keys.CACHE_TTL_MS / 1000)
        """Transcripts of the audio clips that were sent to text-only chat models."""
        self.voice_trials = TTLCache[tuple[str, str, bool], asyncio.Task[str | VoxfleetError]](
            _MAX_VOICE_TRIALS, _VOICE_TRIAL_TTL_S
        )
        """By model and voice: whether it could be downloaded and run."""
        self.vad = load_vad()
        self.live_transcriptions: set[object] = set()
        """The transcriptions that calls have in progress."""
        self.calls = Calls(self._bus)
        self.limiter = RateLimiter(settings)
        """Every protocol shares it."""
        self.keyring = Keyring(settings, self._secrets)
        self.key = DEFAULT_KEY
        self.by_key: dict[str, Self] = {DEFAULT_KEY: self}
        """Each key's view. The default key's is this object, unless `keys` has an entry for it."""
        self.by_key.update({name: self._scope_to(name) for name in settings.keys})

    def _scope_to(self, key: str) -> Self:
        """Routes and jobs get only this view, so they cannot reach what another key has stored."""
        view = copy.copy(self)
        view.key, view.settings = key, self.settings.for_key(key)
        if key != DEFAULT_KEY:
            view.records = RecordStores(view.settings, self.volume, key)
        return view

    async def prioritise_calls(self) -> NoReturn:
        """Run this while a call is open, so that workers give live tasks priority."""
        await announce_call_forever(self._bus, self.settings.bus.lease_s)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        await self._bus.verify()
        async with (
            contextlib.aclosing(self._bus),
            contextlib.aclosing(self.dispatcher),
            background_tasks(
                self.registry.refresh_forever(),
                self.dispatcher.read_replies(),
                self.tensor_budget.renew_pins_forever(),
                sweep_forever([self._secrets.sweep], MAX_SECRET_TTL_S),
                *(each.records.sweep_forever() for each in self.by_key.values()),
            ),
            contextlib.aclosing(self.calls),
        ):
            yield


class FirstOutputTimer:
    def __init__(self, histogram: Histogram, model: str) -> None:
        self._histogram = histogram.labels(model)
        self._started: float | None = time.monotonic()

    def end(self) -> None:
        """Record the time to the first output. Later calls do nothing."""
        if self._started is not None:
            self._histogram.observe(time.monotonic() - self._started)
            self._started = None
