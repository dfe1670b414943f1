"""The gateway's long-lived parts, which every request shares."""

import contextlib
from collections.abc import AsyncIterator
from typing import NoReturn

from cachetools import TTLCache

from voxfleet_gateway.audio.vad import load_vad
from voxfleet_gateway.catalog import Catalog
from voxfleet_gateway.jobs.store import JobStore
from voxfleet_gateway.storage.archive import Archive
from voxfleet_shared.bus import keys
from voxfleet_shared.bus.calls import keep_announcing_call
from voxfleet_shared.bus.connection import Bus
from voxfleet_shared.bus.dispatcher import Dispatcher
from voxfleet_shared.bus.roster import Roster
from voxfleet_shared.bus.tensors import TensorBudget, TensorStore
from voxfleet_shared.concurrency import in_background
from voxfleet_shared.config import Settings

_REMEMBERED_CLIPS = 4096


class Backend:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._bus = Bus(settings.required_redis_url(), settings.bus.worker_wait_s)
        self.roster = Roster(self._bus, settings.bus)
        self.catalog = Catalog(settings, self.roster)
        self.dispatcher = Dispatcher(self._bus, self.roster, settings.bus.worker_wait_s)
        self.tensors = TensorStore(self._bus)
        self.budget = TensorBudget(self._bus, settings.bus)
        self.archive = Archive(settings)
        self.jobs = JobStore(settings)
        self.transcripts = TTLCache[str, str](_REMEMBERED_CLIPS, keys.TTL_MS / 1000)
        """Of the clips that were sent to models that cannot hear."""
        self.vad = load_vad()
        self.sessions: set[int] = set()
        self.live_hearings: set[object] = set()
        """The transcriptions that those sessions have under way."""

    async def keep_files_back(self) -> NoReturn:
        """Runs for as long as a call is open."""
        await keep_announcing_call(self._bus, self.settings.bus.lease_s)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        await self._bus.verify()
        async with (
            contextlib.aclosing(self._bus),
            contextlib.aclosing(self.dispatcher),
            in_background(
                self.roster.follow(), self.dispatcher.read_replies(), self.archive.keep_sweeping()
            ),
        ):
            yield
