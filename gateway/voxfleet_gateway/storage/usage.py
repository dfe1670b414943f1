"""The usage ledger: what each key has used of each model, by UTC day.

    usage/2027-01-31/WRITER.jsonl    in each key's part of the data directory

A day's usage is the sum of the lines in its folder. Each gateway process appends to files of its
own, so no lock is shared, and it can sum up a long file and rename the result into place. A line
that names a job counts once, however many gateways wrote it.

A line reaches the kernel at once, where it survives `kill -9`, and is synced within a second.
"""

import asyncio
import contextlib
import functools
import logging
import secrets
import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import date
from pathlib import Path
from typing import Literal, NoReturn

from pydantic import BaseModel, ConfigDict, NonNegativeFloat, NonNegativeInt, ValidationError

from voxfleet_gateway.storage.files import fsync, make_folder, replace_file
from voxfleet_gateway.storage.volume import Volume
from voxfleet_shared.errors import UnavailableError

log = logging.getLogger(__name__)

_FOLDER, _SUFFIX = "usage", ".jsonl"
_COMPACT_AFTER_LINES = 500
_SYNC_INTERVAL_S = 1
_DISK_WAIT_S = 5
"""How long a read, or a gateway that is stopping, waits for lines to be written."""


class Usage(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    requests: NonNegativeInt = 0
    audio_seconds: NonNegativeFloat = 0
    characters: NonNegativeInt = 0
    input_tokens: NonNegativeInt = 0
    output_tokens: NonNegativeInt = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(**{name: amount + getattr(other, name) for name, amount in self})


class _Line(BaseModel):
    """Format 1. A field may be added if it has a default."""

    format: Literal[1]
    model: str
    job: str = ""
    usage: Usage

    def encode(self) -> bytes:
        """The newline leads, so a torn line is never valid, and does not spoil the next."""
        return b"\n" + self.model_dump_json(exclude_defaults=True).encode()


class UsageLedger:
    """Serves every key. Use it on the event loop: its own thread does the writing."""

    def __init__(self, volume: Volume) -> None:
        self._volume = volume
        self._name = secrets.token_hex(16) + _SUFFIX
        self._writer = ThreadPoolExecutor(1, "usage")
        self._readers = asyncio.Semaphore(2)
        self._write: Future[None] | None = None
        self._is_stalled = self._is_failing = False
        self._line_counts: Counter[Path] = Counter()
        """By file: the lines appended since it was last compacted."""
        self._lock = threading.Lock()
        self._pending: dict[Path, list[_Line]] = {}
        """By file: what is not written yet. It is kept summed, so an outage cannot grow it."""
        self._unsynced: set[Path] = set()

    def add(self, data_dir: Path, day: date, model: str, usage: Usage, job: str = "") -> None:
        """`data_dir` is the key's. This neither blocks nor fails."""
        line = _Line(format=1, model=model, job=job, usage=usage)
        self._queue(data_dir / _FOLDER / day.isoformat() / self._name, line)
        self._start_write()

    async def wait_until_written(self, timeout_s: float) -> None:
        """A disk that has hung delays only the callers who find that out."""
        if (write := self._write) and not write.done() and not self._is_stalled:
            await asyncio.wait([asyncio.wrap_future(write)], timeout=timeout_s)
            self._is_stalled = not write.done()

    async def read(self, data_dir: Path, first: date, last: date) -> dict[tuple[date, str], Usage]:
        """Return a key's usage by day and model, in that order."""
        await self._flush()
        async with self._readers:
            return await asyncio.to_thread(self._read, data_dir / _FOLDER, first, last)

    async def sync_forever(self) -> NoReturn:
        while True:
            await asyncio.sleep(_SYNC_INTERVAL_S)
            if self._pending:
                self._start_write()
            if self._unsynced:
                await asyncio.to_thread(self._sync)

    async def aclose(self) -> None:
        await self._flush()
        if self._pending:
            log.warning("some usage is lost, because it could not be written to data_dir")
        closing = asyncio.wrap_future(self._writer.submit(self._compact_all))
        await asyncio.wait([closing], timeout=_DISK_WAIT_S)

    async def _flush(self) -> None:
        await asyncio.wait([asyncio.wrap_future(self._start_write())], timeout=_DISK_WAIT_S)

    def _queue(self, path: Path, line: _Line) -> None:
        with self._lock:
            self._pending[path] = _merge([*self._pending.get(path, ()), line])

    def _start_write(self) -> Future[None]:
        """A write that has not begun will take the new lines too."""
        if not self._write or self._write.running() or self._write.done():
            self._write = self._writer.submit(self._write_pending)
        return self._write

    def _write_pending(self) -> None:
        with self._lock:
            pending, self._pending = self._pending, {}
        failure = None
        for path, lines in pending.items():
            for line in lines:
                try:
                    self._append(path, line)
                except (OSError, UnavailableError) as error:
                    failure = error
                    self._queue(path, line)
        if failure and not self._is_failing:
            log.warning("usage is kept in memory until data_dir can be written: %s", failure)
        self._is_failing, self._is_stalled = failure is not None, False

    def _append(self, path: Path, line: _Line) -> None:
        self._volume.check_mounted()
        make_folder(path.parent)
        with path.open("ab") as file:
            file.write(line.encode())
        with self._lock:
            self._unsynced.add(path)
        self._line_counts[path] += 1
        if self._line_counts[path] == _COMPACT_AFTER_LINES:
            with contextlib.suppress(RuntimeError):  # The interpreter is exiting.
                self._writer.submit(self._compact, path)

    def _compact(self, path: Path) -> None:
        if self._line_counts.pop(path, 0) > 1:
            with contextlib.suppress(OSError):  # The long file is as true as a short one.
                replace_file(path, *(line.encode() for line in _merge(_read_lines(path))))

    def _compact_all(self) -> None:
        for path in list(self._line_counts):
            self._compact(path)
        self._sync()

    def _sync(self) -> None:
        with self._lock:
            paths, self._unsynced = self._unsynced, set()
        for path in paths:
            with contextlib.suppress(OSError):
                fsync(path)
                fsync(path.parent)

    def _read(self, folder: Path, first: date, last: date) -> dict[tuple[date, str], Usage]:
        totals = defaultdict[tuple[date, str], Usage](Usage)
        with self._volume.reading():
            for day_folder in _list(folder):
                if (day := _day_of(day_folder)) and first <= day <= last:
                    for model, usage in _read_day(_versions_in(day_folder)).items():
                        totals[day, model] += usage
        # After the files, since a line leaves here before it is written: none is seen twice.
        with self._lock:
            pending = list(self._pending.items())
        for path, lines in pending:
            day = _day_of(path.parent)
            if path.parent.parent == folder and day and first <= day <= last:
                for line in lines:
                    totals[day, line.model] += line.usage
        return dict(sorted(totals.items()))


def _merge(lines: Iterable[_Line]) -> list[_Line]:
    """Sum each model's lines. A job's stay apart, and one of them stands for its repeats."""
    merged: dict[tuple[str, str], _Line] = {}
    for line in lines:
        if (earlier := merged.get((line.model, line.job))) and not line.job:
            line = line.model_copy(update={"usage": earlier.usage + line.usage})
        merged[line.model, line.job] = line
    return list(merged.values())


def _list(folder: Path) -> list[Path]:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        return sorted(folder.iterdir())
    return []


def _day_of(folder: Path) -> date | None:
    with contextlib.suppress(ValueError):
        return date.fromisoformat(folder.name)
    return None


def _versions_in(folder: Path) -> tuple[tuple[Path, int, int, int], ...]:
    statuses = ((path, path.stat()) for path in _list(folder) if path.suffix == _SUFFIX)
    return tuple((path, it.st_ino, it.st_mtime_ns, it.st_size) for path, it in statuses)


@functools.lru_cache(maxsize=2048)
def _read_day(versions: tuple[tuple[Path, int, int, int], ...]) -> dict[str, Usage]:
    """By model. It is cached while none of the day's files changes."""
    totals = defaultdict[str, Usage](Usage)
    for line in _merge(line for path, *_ in versions for line in _read_lines(path)):
        totals[line.model] += line.usage
    return dict(totals)


def _read_lines(path: Path) -> Iterator[_Line]:
    """A line that is torn, or from a later release, is skipped."""
    for text in filter(None, path.read_bytes().split(b"\n")):
        try:
            yield _Line.model_validate_json(text)
        except ValidationError:
            log.warning("%s has a line that is damaged, or of a later format", path)
