"""The disk of the data directory: whether it is there, and how much of it each key may take.

What is not async blocks, so use it off the event loop.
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

from voxfleet_gateway.limits import MB
from voxfleet_gateway.storage.files import make_folder, sync
from voxfleet_gateway.storage.index import Index
from voxfleet_shared.config import DEFAULT_KEY, Settings
from voxfleet_shared.errors import DiskFullError, QuotaError, UnavailableError

BLOCK_BYTES = 4096

_PROBE_S = 2
_SWEEP_S = 60


def in_blocks(size: int) -> int:
    """What a file takes of the disk, so that many small ones count in full."""
    return -(-size // BLOCK_BYTES) * BLOCK_BYTES


async def keep_sweeping(sweeps: Sequence[Callable[[], None]], lifetime_s: float) -> NoReturn:
    """`lifetime_s` is that of what they remove."""
    while True:
        for sweep in sweeps:
            with contextlib.suppress(UnavailableError):  # The runner logs it.
                await asyncio.to_thread(sweep)
        await asyncio.sleep(min(_SWEEP_S, max(lifetime_s, 1)))


class Volume:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._folder = settings.data_dir
        self._has_several_keys = len(set(settings.key_names().values())) > 1
        self._marker: Path | None = None
        self._indexes: defaultdict[str | None, list[Index]] = defaultdict(list)
        self._admitting = {key: threading.Lock() for key in (DEFAULT_KEY, *settings.keys)}
        self._counting = threading.Lock()
        self._writing: Counter[str] = Counter()
        """Bytes that have been admitted, and that no index counts yet."""
        self._probe = ThreadPoolExecutor(1, "volume")
        """Its own, or probes of a hung mount would take every thread."""

    def track(self, index: Index, key: str | None) -> None:
        """Count it towards a key's quota. With None, it holds records of every key."""
        self._indexes[key].append(index)

    def check_mounted(self) -> None:
        """An unmounted volume leaves an empty folder, which only the lack of a marker betrays."""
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
            async with asyncio.timeout(_PROBE_S):
                await asyncio.wrap_future(self._probe.submit(self._read_all))
        except (UnavailableError, TimeoutError):
            return False
        return True

    @contextlib.contextmanager
    def room_for(self, key: str, size: int, replaced: int = 0) -> Iterator[None]:
        """Admit a write, and hold its room. Tell the index of it before the block ends."""
        self.check_mounted()
        with self._admitting[key]:
            used = self._writing[key] + self.used_by(key)  # In this order, or one could be missed.
            with self._counting:
                others = self._writing.total()
                self.check_room(size + others)
                if size > replaced:
                    self._check_quota(key, used, size - replaced, self._spare() - others)
                self._writing[key] += size
        try:
            yield
        finally:
            with self._counting:
                self._writing[key] -= size

    def used_by(self, key: str) -> int:
        indexes = [*self._indexes[key], *self._indexes[None]]
        for index in indexes:
            index.refresh()
        return sum(index.sizes[key] for index in indexes)

    def check_room(self, size: int = 0) -> None:
        """Raise unless `size` more bytes would leave the reserve."""
        if size > (spare := self._spare()):
            kept = self._settings.jobs.min_free_mb
            raise DiskFullError(
                f"The disk of data_dir is too full: it has {spare // MB + kept} MB free, "
                f"this needs {size // MB + 1}, and {kept} are kept (jobs.min_free_mb)."
            )

    def check_temporary_room(self, size: int) -> None:
        """Temporary files must leave the reserve too, if they are on the same disk."""
        with contextlib.suppress(OSError):  # Requests that store nothing need no data_dir.
            if Path(tempfile.gettempdir()).stat().st_dev == self._folder.stat().st_dev:
                self.check_room(size)

    def _spare(self) -> int:
        return shutil.disk_usage(self._folder).free - self._settings.jobs.min_free_mb * MB

    def _check_quota(self, key: str, used: int, size: int, spare: int) -> None:
        own = self._settings.keys[key].max_storage_mb if key in self._settings.keys else None
        most = (self._settings.max_storage_mb if own is None else own) * MB
        limit = "max_storage_mb"
        if own is None and self._has_several_keys and (half := (used + spare) // 2) < most:
            most, limit = half, "half of the room, unless it has a max_storage_mb of its own"
        if used + size > most:
            raise QuotaError(
                f"This key may store {most // MB} MB ({limit}). It holds {used // MB}, and this "
                f"needs {size // MB + 1}: delete jobs, voices or consents."
            )

    def _read_all(self) -> None:
        with self.reading():
            for indexes in list(self._indexes.values()):
                for index in indexes:
                    if not index.is_loaded:
                        index.refresh()

    def _find_marker(self) -> Path | None:
        """None while it cannot be written, since what is stored must still be served."""
        with contextlib.suppress(OSError):
            if not (marker := next(self._folder.glob("volume.*"), None)):
                self._check_former_mounts()
                make_folder(self._folder)
                (marker := self._folder / f"volume.{secrets.token_hex(16)}").touch()
                sync(self._folder)
            self._note_mount()
            return marker
        return None

    def _mount_notes(self) -> dict[Path, Path]:
        """Each folder that may be its mount point, with the file that says it once was."""
        folder, notes = self._folder.resolve(), self._settings.cache_dir / "mounts"
        return {
            each: notes / hashlib.sha256(bytes(each)).hexdigest()[:32]
            for each in (folder, *folder.parents)[:-1]
        }

    def _note_mount(self) -> None:
        for folder, note in self._mount_notes().items():
            with contextlib.suppress(OSError):  # A gateway does not need cache_dir otherwise.
                if folder.is_mount():
                    make_folder(note.parent)
                    note.touch()

    def _check_former_mounts(self) -> None:
        """At a start, nothing else tells a missing volume from a new data directory."""
        for folder, note in self._mount_notes().items():
            if os.access(note, os.F_OK) and not folder.is_mount():
                raise UnavailableError(
                    "The volume of data_dir is not mounted. If it is gone for good, delete "
                    f"mounts/{note.name} in cache_dir."
                )
