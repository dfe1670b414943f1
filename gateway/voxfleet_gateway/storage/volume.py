"""The data directory's volume: whether it is mounted, its free space, and each key's quota.

Whatever is not async here blocks, so use it off the event loop.
"""

import asyncio
import contextlib
import hashlib
import os
import secrets
import shutil
import tempfile
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NoReturn

from voxfleet_gateway.storage.files import fsync, make_folder
from voxfleet_gateway.storage.index import Index
from voxfleet_shared.config import DEFAULT_KEY, MB, Settings
from voxfleet_shared.errors import DiskFullError, QuotaError, UnavailableError

BLOCK_BYTES = 4096

_PROBE_TIMEOUT_S = 2
_SWEEP_INTERVAL_S = 60


def disk_size(size: int) -> int:
    """Round up to whole disk blocks, so that many small files count in full."""
    return -(-size // BLOCK_BYTES) * BLOCK_BYTES


async def sweep_forever(sweeps: Sequence[Callable[[], None]], lifetime_s: float) -> NoReturn:
    """Run the sweeps periodically. `lifetime_s` is the lifetime of what they remove."""
    while True:
        for sweep in sweeps:
            with contextlib.suppress(UnavailableError):  # The job runner logs this error.
                await asyncio.to_thread(sweep)
        await asyncio.sleep(min(_SWEEP_INTERVAL_S, max(lifetime_s, 1)))


class Volume:
    def __init__(self, settings: Settings) -> None:
        self._folder = settings.data_dir
        self._marker: Path | None = None
        self._indexes: defaultdict[str | None, list[Index]] = defaultdict(list)
        self._quota_locks = {DEFAULT_KEY: threading.Lock()}
        self._reserved_lock = threading.Lock()
        self._reserved: Counter[str] = Counter()
        """Bytes that are reserved for writes in progress, and that no index counts yet."""
        self._probe = ThreadPoolExecutor(1, "volume")
        """A dedicated thread, or readiness probes of a hung mount would take every thread."""
        self.reconfigure(settings)

    def reconfigure(self, settings: Settings) -> None:
        self._settings = settings
        self._has_several_keys = len(set(settings.key_names().values())) > 1
        for key in settings.keys:
            self._quota_locks.setdefault(key, threading.Lock())

    def track(self, index: Index, key: str | None) -> None:
        """Count an index towards a key's quota. With None, it holds records of every key."""
        self._indexes[key].append(index)

    def check_mounted(self) -> None:
        """An unmounted volume leaves an empty folder, so check for the marker file."""
        if not self._marker:
            self._marker = self._find_marker()
        elif not os.access(self._marker, os.F_OK):
            raise UnavailableError(
                "data_dir is not the one that this gateway started with. Mount its volume again, "
                "or restart the gateway if it was replaced on purpose."
            )

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        self.check_mounted()
        try:
            yield
        except OSError as error:
            raise UnavailableError(f"Cannot read data_dir: {error.strerror}.") from None

    async def is_ready(self) -> bool:
        try:
            async with asyncio.timeout(_PROBE_TIMEOUT_S):
                await asyncio.wrap_future(self._probe.submit(self._load_indexes))
        except (UnavailableError, TimeoutError):
            return False
        return True

    @contextlib.contextmanager
    def reserve(self, key: str, size: int, replaced: int = 0) -> Iterator[None]:
        """Check the quota and reserve space for a write. Update the index before the block ends."""
        self.check_mounted()
        with self._quota_locks[key]:
            # In this order, or a write may be missed.
            used = self._reserved[key] + self.bytes_used(key)
            with self._reserved_lock:
                others = self._reserved.total()
                self.check_free_space(size + others)
                if size > replaced:
                    self._check_quota(key, used, size - replaced, self._spare_bytes() - others)
                self._reserved[key] += size
        try:
            yield
        finally:
            with self._reserved_lock:
                self._reserved[key] -= size

    def bytes_used(self, key: str) -> int:
        indexes = [*self._indexes[key], *self._indexes[None]]
        for index in indexes:
            index.refresh()
        return sum(index.sizes[key] for index in indexes)

    def check_free_space(self, size: int = 0) -> None:
        """Raise unless `size` more bytes would still leave `jobs.min_free_mb` free."""
        if size > (spare := self._spare_bytes()):
            min_free = self._settings.jobs.min_free_mb
            raise DiskFullError(
                f"The disk of data_dir is too full: it has {spare // MB + min_free} MB free, "
                f"this needs {size // MB + 1}, and {min_free} are kept (jobs.min_free_mb)."
            )

    def check_temp_space(self, size: int) -> None:
        """Temporary files must leave that space free too, if they are on the same disk."""
        with contextlib.suppress(OSError):  # Requests that store nothing need no data_dir.
            if Path(tempfile.gettempdir()).stat().st_dev == self._folder.stat().st_dev:
                self.check_free_space(size)

    def _spare_bytes(self) -> int:
        return shutil.disk_usage(self._folder).free - self._settings.jobs.min_free_mb * MB

    def _check_quota(self, key: str, used: int, size: int, spare: int) -> None:
        own = self._settings.keys[key].max_storage_mb if key in self._settings.keys else None
        quota = (self._settings.max_storage_mb if own is None else own) * MB
        limit = "max_storage_mb"
        if own is None and self._has_several_keys and (half := (used + spare) // 2) < quota:
            quota, limit = half, "half of the disk space, unless it has a max_storage_mb of its own"
        if used + size > quota:
            raise QuotaError(
                f"This key may store {quota // MB} MB ({limit}). It holds {used // MB}, and this "
                f"needs {size // MB + 1}: delete jobs, voices or consents."
            )

    def _load_indexes(self) -> None:
        with self.reading():
            for indexes in list(self._indexes.values()):
                for index in indexes:
                    if not index.is_loaded:
                        index.refresh()

    def _find_marker(self) -> Path | None:
        """Return None while the marker cannot be written, since reads must still be served."""
        with contextlib.suppress(OSError):
            if not (marker := next(self._folder.glob("volume.*"), None)):
                self._check_former_mounts()
                make_folder(self._folder)
                (marker := self._folder / f"volume.{secrets.token_hex(16)}").touch()
                fsync(self._folder)
            self._record_mounts()
            return marker
        return None

    def _mount_records(self) -> dict[Path, Path]:
        """Map each possible mount point to the file which records that it once was one."""
        folder, records = self._folder.resolve(), self._settings.cache_dir / "mounts"
        return {
            each: records / hashlib.sha256(bytes(each)).hexdigest()[:32]
            for each in (folder, *folder.parents)[:-1]
        }

    def _record_mounts(self) -> None:
        for folder, record in self._mount_records().items():
            with contextlib.suppress(OSError):  # A gateway does not need cache_dir otherwise.
                if folder.is_mount():
                    make_folder(record.parent)
                    record.touch()

    def _check_former_mounts(self) -> None:
        """At start-up, nothing else distinguishes a missing volume from a new data directory."""
        for folder, record in self._mount_records().items():
            if os.access(record, os.F_OK) and not folder.is_mount():
                raise UnavailableError(
                    "The volume of data_dir is not mounted. If it is gone for good, delete "
                    f"mounts/{record.name} in cache_dir."
                )
