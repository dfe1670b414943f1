"""Record stores: folders of safetensors files, each named by its record's id.

A record's metadata has `format`, `created_at`, its own fields, and perhaps `expires_at`. Each file
is synced and renamed into place, so it is there whole or not at all.
"""

import asyncio
import contextlib
import functools
import logging
import math
import re
import secrets
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

import numpy as np
from safetensors import SafetensorError, safe_open

from voxfleet_gateway.storage.files import make_folder, replace_file, writing_to
from voxfleet_gateway.storage.index import Index, IndexEntry
from voxfleet_gateway.storage.volume import Volume, disk_size, sweep_forever
from voxfleet_shared.config import DEFAULT_KEY, Settings
from voxfleet_shared.errors import NotFoundError, QuotaError
from voxfleet_shared.tensor_format import SerialisedTensors, Tensors, load_tensors

log = logging.getLogger(__name__)

FORMAT = "1"
MAX_SECRET_TTL_S = 7200

_SUFFIX = ".safetensors"
_MAX_RECORDS = 100_000
"""Per key and store, since each record takes memory in the index."""


@dataclass(frozen=True)
class Record:
    id: str
    fields: Mapping[str, str]
    tensors: Tensors = field(default_factory=dict)

    @property
    def created_at(self) -> float:
        return float(self.fields.get("created_at", 0))

    @property
    def expires_at(self) -> float:
        return float(self.fields.get("expires_at", "inf"))

    @property
    def has_expired(self) -> bool:
        return self.expires_at <= time.time()


class RecordStore:
    def __init__(
        self,
        folder: Path,
        prefix: str,
        ttl_s: float | None = None,
        *,
        volume: Volume,
        key: str | None = DEFAULT_KEY,
        max_records: int = _MAX_RECORDS,
    ) -> None:
        """Records count against the quota of `key`. If that is None, each names its own `key`."""
        self._folder, self._prefix, self._ttl_s = folder, prefix, ttl_s
        self._volume, self._key, self.max_records = volume, key, max_records
        self._names = re.compile(rf"{prefix}_[0-9a-f]{{32}}{re.escape(_SUFFIX)}")
        self._index = Index(folder, self._names, self._entry)
        self._write_locks = defaultdict[str, asyncio.Lock](asyncio.Lock)
        """One lock per key, so that its count is exact, and a flood of records takes one thread."""
        volume.track(self._index, key)

    def new_id(self) -> str:
        return f"{self._prefix}_{secrets.token_hex(16)}"

    async def add(self, record: Record) -> Record:
        """Store the record, replacing any that has the same id."""
        fields = {"created_at": str(time.time()), **record.fields, "format": FORMAT}
        if self._ttl_s:
            fields.setdefault("expires_at", str(math.ceil(time.time() + self._ttl_s)))
        record = Record(record.id, fields, record.tensors)
        async with self._write_locks[self._owner_of(record)]:
            with writing_to():
                await asyncio.to_thread(self._write, record)
        return record

    async def find(self, record_id: str) -> Record | None:
        if not (path := self._path(record_id)):
            return None
        record = await asyncio.to_thread(self._load, path)
        return None if not record or record.has_expired else record

    async def find_by_name(self, name: str) -> Record | None:
        """Return the newest record that has this `name`."""
        found = await asyncio.to_thread(lambda: self._refresh_index().newest([name], limit=1))
        return await self.find(found[0][1].removesuffix(_SUFFIX)) if found and name else None

    async def all(self) -> list[Record]:
        """Return the records that never expire, the newest first, without their tensors."""
        return await asyncio.to_thread(self._all)

    async def remove(self, record_id: str) -> bool:
        """Return whether the record existed."""
        if path := self._path(record_id):
            with writing_to(), contextlib.suppress(FileNotFoundError):
                await asyncio.to_thread(self._remove, path)
                return True
        return False

    def sweep(self) -> None:
        """Delete expired records and abandoned files. Another gateway may be doing the same."""
        for name in self._refresh_index(in_background=True).due_for_sweep():
            with contextlib.suppress(OSError):
                record = _read(self._folder / name, with_tensors=False)
                if record and record.has_expired:
                    self._remove(self._folder / name)
            self._index.invalidate(name)
        for temp in self._index.abandoned_temp_paths():
            with contextlib.suppress(OSError):
                temp.unlink()

    def _path(self, record_id: str) -> Path | None:
        """Only a well-formed id ever becomes part of a path."""
        name = record_id + _SUFFIX
        return self._folder / name if self._names.fullmatch(name) else None

    def _owner_of(self, record: Record) -> str:
        return self._key or record.fields.get("key", DEFAULT_KEY)

    def _refresh_index(self, in_background: bool = False) -> Index:
        with self._volume.reading():
            self._index.refresh(in_background)
        return self._index

    def _entry(self, name: str) -> IndexEntry | None:
        try:
            size = disk_size((self._folder / name).stat().st_size)
        except OSError:
            return None
        if not (record := _read(self._folder / name, with_tensors=False)):
            # The next sweep reads it again.
            return IndexEntry(0, size, self._key or DEFAULT_KEY, "", sweep_at=0)
        owner, group = self._owner_of(record), record.fields.get("name", "")
        listed = record.fields if record.expires_at == math.inf else None
        return IndexEntry(record.created_at, size, owner, group, record.expires_at, listed)

    def _all(self) -> list[Record]:
        entries = self._refresh_index().entries().items()
        records = (
            Record(name.removesuffix(_SUFFIX), it.fields) for name, it in entries if it.fields
        )
        return sorted(records, key=lambda each: -each.created_at)

    def _load(self, path: Path) -> Record | None:
        self._volume.check_mounted()
        if not (record := _read(path, with_tensors=True)) and self._index.get(path.name):
            self._index.invalidate(path.name)
        return record

    def _write(self, record: Record) -> None:
        path, owner = self._path(record.id), self._owner_of(record)
        assert path
        old = self._refresh_index().get(path.name)
        if not old and self._index.counts[owner] >= self.max_records:
            advice = "wait for some to expire" if self._ttl_s else "delete some (max_voices)"
            raise QuotaError(f"A key may hold {self.max_records:,} {self._folder.name}: {advice}.")
        data = SerialisedTensors(record.tensors, record.fields)
        with self._volume.reserve(owner, disk_size(data.size), replaced=old.size if old else 0):
            make_folder(self._folder)
            replace_file(path, *data.views)
            self._index.mark_changed(path.name)

    def _remove(self, path: Path) -> None:
        self._volume.check_mounted()
        path.unlink()
        self._index.mark_changed(path.name)


def _read(path: Path, with_tensors: bool) -> Record | None:
    """A record that is damaged, or from a later release, is skipped and left on disk."""
    try:
        with safe_open(path, "numpy") as file:
            fields = file.metadata() or {}
            if fields.get("format") == FORMAT:
                tensors = load_tensors(np.fromfile(path, np.uint8)) if with_tensors else {}
                record = Record(path.stem, fields, tensors)
                if math.isnan(record.created_at + record.expires_at):
                    raise ValueError("its times are not numbers")
                return record
        log.warning("%s has format %s, which this release cannot read", path, fields.get("format"))
    except FileNotFoundError:
        pass
    except (OSError, SafetensorError, ValueError) as error:
        log.warning("cannot read %s: %s", path, error)
    return None


class RecordStores:
    def __init__(self, settings: Settings, volume: Volume, key: str) -> None:
        folder, self._ttl_s = settings.data_dir, settings.embedding_ttl_s
        store = functools.partial(RecordStore, volume=volume, key=key)
        self.clips = store(folder / "embeddings", "emb", self._ttl_s)
        """`model`, and `samples` at 16 kHz; or a client's own `embeddings`, for some `weights`."""
        self.spoken_replies = store(folder / "replies", "audio", self._ttl_s)
        """`transcript`."""
        self.voices = store(folder / "voices", "voice", max_records=settings.max_voices)
        """`name`, `consent`, `transcript`, and `samples` at 24 kHz."""
        self.consents = store(folder / "consents", "cons", max_records=settings.max_voices)
        """`name`, `language`, and the `recording` as it was uploaded."""
        self.speakers = store(folder / "speakers", "spk", max_records=settings.max_voices)
        """`name`, `voiceprint` as JSON, and perhaps the speech behind it: `samples` at 16 kHz."""

    def reconfigure(self, settings: Settings) -> None:
        for store in (self.voices, self.consents, self.speakers):
            store.max_records = settings.max_voices

    async def get_clip(self, embedding_id: str, param: str) -> Record:
        if record := await self.clips.find(embedding_id):
            return record
        raise NotFoundError(
            f"The embedding {embedding_id[:80]!r} has expired, or never existed.",
            param=param,
            code="embedding_not_found",
        )

    async def sweep_forever(self) -> NoReturn:
        stores = self.clips, self.spoken_replies, self.voices, self.consents, self.speakers
        await sweep_forever([each.sweep for each in stores], self._ttl_s)


def secrets_store(settings: Settings, volume: Volume) -> RecordStore:
    """Client secrets hold `session`, as JSON, and the name of their `key`.

    All keys share this store, because a secret does not say which key made it.
    """
    return RecordStore(
        settings.data_dir / "secrets", "secret", MAX_SECRET_TTL_S, volume=volume, key=None
    )
