"""The gateway's long-lived state, which every request shares."""

import asyncio
import contextlib
import copy
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any, NoReturn, Self

from cachetools import TTLCache
from prometheus_client import Histogram

from voxfleet_gateway.audio.vad import load_vad
from voxfleet_gateway.backend.api_keys import Keyring
from voxfleet_gateway.backend.calls import Calls
from voxfleet_gateway.backend.usage import UsageMeter
from voxfleet_gateway.catalog import Catalog, is_held
from voxfleet_gateway.limits import RateLimiter
from voxfleet_gateway.storage.records import MAX_SECRET_TTL_S, RecordStores, secrets_store
from voxfleet_gateway.storage.usage import UsageLedger
from voxfleet_gateway.storage.volume import Volume, sweep_forever
from voxfleet_shared.bus import keys
from voxfleet_shared.bus.client import saves_to_disk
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
_UNUSED_CHECK_S = 0.25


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

        self._usage_ledger = UsageLedger(self.volume)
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
        self.limiter = RateLimiter(settings)
        """Every protocol shares it."""
        self.keyring = Keyring(settings, self._secrets)
        self.calls = Calls(self._bus, self.keyring)
        self.key = DEFAULT_KEY
        self._open_stores(settings.for_key(DEFAULT_KEY))
        self.by_key: dict[str, Self] = {}
        """Each key's view. The default key's is this object, unless `keys` has an entry for it.

        A reload replaces the dictionary, so a thread may iterate over it.
        """
        self._views: dict[str, Self] = {}
        """The named keys' views. A removed key's stays, since its work may still be running."""
        self._reconfigured = asyncio.Event()
        self._configure_views()

    def reconfigure(self, settings: Settings) -> None:
        """Apply the settings that `config_changes` allows, in one step of the event loop."""
        if settings.models != self.settings.models:
            self.transcripts.clear()
            self.voice_trials.clear()
        self.settings = settings
        for part in (self.catalog, self.volume, self.limiter, self.keyring):
            part.reconfigure(settings)
        self._configure_views()
        self._reconfigured.set()
        self._reconfigured.clear()

    async def wait_for_reload(self) -> None:
        await self._reconfigured.wait()

    async def wait_until_unused(self, model: str, generation: int) -> None:
        """Return once the workers that served a model before a reload may stop."""
        while self._is_in_use(model, generation):  # noqa: ASYNC110 - a weak reference has no event
            await asyncio.sleep(_UNUSED_CHECK_S)

    def _is_in_use(self, model: str, generation: int) -> bool:
        """New workers of the same generation share its queues, and so take over at once."""
        return self.registry.generation_of(model) != generation and is_held(model, generation)

    async def run_for_each_key(self, work: Callable[[Self], Coroutine[Any, Any, None]]) -> None:
        """Run `work` on each key's view until cancelled, including those that a reload adds."""
        started: set[str] = set()
        async with asyncio.TaskGroup() as tasks:
            while True:
                for name in self.by_key.keys() - started:
                    tasks.create_task(work(self.by_key[name]))
                    started.add(name)
                await self._reconfigured.wait()

    def _configure_views(self: Self) -> None:
        """Views are changed in place, so that open calls get new voices and limits too."""
        for name in self.settings.keys.keys() - self._views.keys():
            self._views[name] = self._scope_to(name)
        self.by_key = {DEFAULT_KEY: self} | {name: self._views[name] for name in self.settings.keys}
        for name, view in self._views.items():
            view.settings, view.by_key = self.settings.for_key(name), self.by_key
        for view in self.by_key.values():
            view._apply_quotas()

    def _scope_to(self, key: str) -> Self:
        """Routes and jobs get only this view, so they cannot reach what another key has stored."""
        view = copy.copy(self)
        view.key = key
        if key != DEFAULT_KEY:
            view._open_stores(self.settings.for_key(key))
        return view

    def _open_stores(self, settings: Settings) -> None:
        self.records = RecordStores(settings, self.volume, self.key)

    def _apply_quotas(self) -> None:
        self.records.reconfigure(self.settings)

    @property
    def usage(self) -> UsageMeter:
        return UsageMeter(self._usage_ledger, self.settings.data_dir)

    async def redis_saves_to_disk(self) -> bool | None:
        return await self._bus.retry(lambda: saves_to_disk(self._bus.control))

    async def prioritise_calls(self) -> NoReturn:
        """Run this while a call is open, so that workers give live tasks priority."""
        await announce_call_forever(self._bus, self.settings.bus.lease_s)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        await self._bus.verify()
        async with (
            contextlib.aclosing(self._bus),
            contextlib.aclosing(self.dispatcher),
            contextlib.aclosing(self._usage_ledger),
            background_tasks(
                self.registry.refresh_forever(),
                self.dispatcher.read_replies(),
                self._usage_ledger.sync_forever(),
                self.tensor_budget.renew_pins_forever(),
                sweep_forever([self._secrets.sweep], MAX_SECRET_TTL_S),
                self.run_for_each_key(lambda view: view.records.sweep_forever()),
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
