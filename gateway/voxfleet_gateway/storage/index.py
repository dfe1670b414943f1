"""An in-memory index of a folder, so that no request has to read all of its files.

The files are the source of truth, and each gateway reads them once. It then follows a change log
beside the folder, to which every writer appends the name that it changed. A change that is not
logged (a crash, a full disk, a restore, an older release) is found by listing the folder again.
Larger folders are listed less often, so that the time spent on listing stays constant.

A shared database would avoid the first read, but a frozen gateway could hold its lock, and a full
disk would stop it. Everything here blocks, so use it off the event loop.
"""

import bisect
import contextlib
import heapq
import math
import os
import re
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from voxfleet_gateway.storage.files import ABANDONED_AFTER_S, TEMP_GLOB

Position = tuple[float, str]
"""An entry's creation time and name, which order listings and serve as a page cursor."""

_ALWAYS_LISTED = 256
"""A folder with fewer entries than this is listed on every refresh."""
_LISTED_PER_SECOND = 1000
_LOG_BYTES = 256 << 10


@dataclass(frozen=True, slots=True)
class IndexEntry:
    created_at: float
    size: int
    owner: str
    """The key whose quota it counts against."""
    group: str
    """The lookup key: a job's status, or a record's name."""
    sweep_at: float = math.inf
    """When the sweep should look at its files."""
    fields: Mapping[str, str] | None = None


class Index:
    def __init__(
        self, folder: Path, names: re.Pattern[str], read: Callable[[str], IndexEntry | None]
    ) -> None:
        """`read` returns None for a name that no longer exists."""
        self._folder, self._names, self._read = folder, names, read
        self._log = _ChangeLog(folder)
        self._lock = threading.Lock()
        self._stale: deque[str] = deque()
        self._entries: dict[str, IndexEntry] = {}
        self._groups: dict[str, list[Position]] = {}
        self._sweeps: list[tuple[float, str]] = []
        self._temp_paths: list[Path] = []
        self._listed_at = -math.inf
        self.is_loaded = False
        self.sizes: Counter[str] = Counter()
        self.counts: Counter[str] = Counter()
        """Both counters are keyed by owner."""

    def mark_changed(self, name: str) -> None:
        """Call this after a write or a removal. It notifies other gateways too."""
        self.invalidate(name)
        self._log.append(name)

    def invalidate(self, name: str) -> None:
        """Make the next refresh read this entry again."""
        self._stale.append(name)

    def refresh(self, in_background: bool = False) -> None:
        """Apply changes. A request lists a large folder only if it is the first to need it."""
        count = len(self._entries)
        is_due = time.monotonic() > self._listed_at + count / _LISTED_PER_SECOND
        if self.is_loaded and (count < _ALWAYS_LISTED or (in_background and is_due)):
            self._stale.extend(self._rescan())
        with self._lock:
            self._stale.extend(self._log.read())
            if not self.is_loaded:
                self._stale.extend(self._rescan())
            for name in {self._stale.popleft() for _ in range(len(self._stale))}:
                if self._names.fullmatch(name):
                    self._put(name, self._read(name))
            self.is_loaded = True

    def newest(
        self, groups: Iterable[str], before: Position | None = None, limit: int | None = None
    ) -> list[Position]:
        with self._lock:
            runs = []
            for positions in (self._groups.get(group, []) for group in set(groups)):
                end = bisect.bisect_left(positions, before) if before else len(positions)
                runs.append(reversed(positions[max(end - limit, 0) if limit else 0 : end]))
        return list(heapq.merge(*runs, reverse=True))[:limit]

    def entries(self) -> dict[str, IndexEntry]:
        with self._lock:
            return dict(self._entries)

    def get(self, name: str) -> IndexEntry | None:
        return self._entries.get(name)

    def due_for_sweep(self) -> list[str]:
        with self._lock:
            end = bisect.bisect_left(self._sweeps, (time.time(), ""))
            return [name for _, name in self._sweeps[:end]]

    def abandoned_temp_paths(self) -> list[Path]:
        abandoned = []
        for path in self._temp_paths:
            with contextlib.suppress(OSError):
                if path.stat().st_mtime + ABANDONED_AFTER_S < time.time():
                    abandoned.append(path)
        return abandoned

    def _rescan(self) -> set[str]:
        """List the folder, and return the names that have appeared or disappeared."""
        self._listed_at = time.monotonic()
        try:
            listed = set(os.listdir(self._folder))  # noqa: PTH208 - a Path each takes far longer
        except (FileNotFoundError, NotADirectoryError):
            listed = set()
        differing = listed.symmetric_difference(self._entries)
        self._temp_paths = [
            self._folder / name for name in differing if name.endswith(TEMP_GLOB[1:])
        ]
        return differing

    def _put(self, name: str, entry: IndexEntry | None) -> None:
        if (old := self._entries.get(name)) == entry:
            return
        if old:
            self._count(old, -1)
            _remove(self._groups[old.group], (old.created_at, name))
            if not self._groups[old.group]:
                del self._groups[old.group]
            if old.sweep_at < math.inf:
                _remove(self._sweeps, (old.sweep_at, name))
        if not entry:
            del self._entries[name]
            return
        self._entries[name] = entry
        self._count(entry, 1)
        bisect.insort(self._groups.setdefault(entry.group, []), (entry.created_at, name))
        if entry.sweep_at < math.inf:
            bisect.insort(self._sweeps, (entry.sweep_at, name))

    def _count(self, entry: IndexEntry, sign: int) -> None:
        self.sizes[entry.owner] += sign * entry.size
        self.counts[entry.owner] += sign


def _remove(ordered: list[tuple[float, str]], item: tuple[float, str]) -> None:
    del ordered[bisect.bisect_left(ordered, item)]


class _ChangeLog:
    """One name per line. Writers take no lock, since a lost line only delays an update."""

    def __init__(self, folder: Path) -> None:
        self._path = folder.with_name(f"{folder.name}.changes")
        self._previous = folder.with_name(f"{folder.name}.changes.old")
        self._inode = self._offset = 0

    def append(self, name: str) -> None:
        with contextlib.suppress(OSError), self._path.open("ab", buffering=0) as file:
            file.write(f"{name}\n".encode())
            is_current = os.path.samestat(os.fstat(file.fileno()), self._path.stat())
            if file.tell() > _LOG_BYTES and is_current:
                self._path.rename(self._previous)

    def read(self) -> list[str]:
        """Return the names that were appended since the last call."""
        inode, offset = self._inode, self._offset
        self._inode, self._offset, names = _read_names(self._path, inode, offset)
        if inode and inode != self._inode:
            names += _read_names(self._previous, inode, offset)[2]
        return names


def _read_names(path: Path, inode: int, offset: int) -> tuple[int, int, list[str]]:
    """Read from `offset` if the inode is unchanged. Return the inode, new offset and names."""
    try:
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            start = file.seek(offset if status.st_ino == inode and offset <= status.st_size else 0)
            complete, newline, _ = file.read().rpartition(b"\n")
    except OSError:
        return 0, 0, []
    return status.st_ino, start + len(complete + newline), complete.decode(errors="replace").split()
