"""A folder of records, each a safetensors file named by its id.

A record's metadata has `format`, `created_at`, its own fields, and perhaps `expires_at`. It is
synced and renamed into place, so it is there whole or not at all.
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
from voxfleet_gateway.storage.index import Entry, Index
from voxfleet_gateway.storage.volume import Volume, in_blocks, keep_sweeping
from voxfleet_shared.config import DEFAULT_KEY, Settings
from voxfleet_shared.errors import NotFoundError, QuotaError
from voxfleet_shared.tensor_format import Serialised, Tensors, tensors_in

log = logging.getLogger(__name__)

FORMAT = "1"

_SUFFIX = ".safetensors"
_MOST_RECORDS = 100_000
"""Of one key on one shelf, since each takes memory in the index."""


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
        most: int = _MOST_RECORDS,
    ) -> None:
        """Its records count against `key`; or if that is None, each against its field `key`."""
        self._folder = folder
        self._prefix = prefix
        self._ttl_s = ttl_s
        self._volume, self._key, self._most = volume, key, most
        self._names = re.compile(rf"{prefix}_[0-9a-f]{{32}}{re.escape(_SUFFIX)}")
        self._index = Index(folder, self._names, self._entry)
        self._adding = defaultdict[str, asyncio.Lock](asyncio.Lock)
        """By key, so that its count is exact, and a flood of records takes one thread."""
        volume.track(self._index, key)

    def new_id(self) -> str:
        return f"{self._prefix}_{secrets.token_hex(16)}"

    async def add(self, record: Record) -> Record:
        """It replaces any record of the same id."""
        fields = {"created_at": str(time.time()), **record.fields, "format": FORMAT}
        if self._ttl_s:
            fields.setdefault("expires_at", str(math.ceil(time.time() + self._ttl_s)))
        record = Record(record.id, fields, record.tensors)
        async with self._adding[self._owner_of(record)]:
            with writing_to():
                await asyncio.to_thread(self._write, record)
        return record

    async def find(self, record_id: str) -> Record | None:
        if not (path := self._path(record_id)):
            return None
        record = await asyncio.to_thread(self._read_whole, path)
        return None if not record or record.has_expired else record

    async def named(self, name: str) -> Record | None:
        """The newest that has this `name`."""
        found = await asyncio.to_thread(lambda: self._refreshed().newest([name], most=1))
        return await self.find(found[0][1].removesuffix(_SUFFIX)) if found and name else None

    async def all(self) -> list[Record]:
        """Those that never expire, the newest first, without their tensors."""
        return await asyncio.to_thread(self._all)

    async def remove(self, record_id: str) -> bool:
        """Returns whether it was there."""
        if path := self._path(record_id):
            with writing_to(), contextlib.suppress(FileNotFoundError):
                await asyncio.to_thread(self._remove, path)
                return True
        return False

    def sweep(self) -> None:
        """Another gateway may be sweeping too."""
        for name in self._refreshed(in_background=True).to_sweep():
            with contextlib.suppress(OSError):
                record = _read(self._folder / name, with_tensors=False)
                if record and record.has_expired:
                    self._remove(self._folder / name)
            self._index.recheck(name)
        for draft in self._index.abandoned_drafts():
            with contextlib.suppress(OSError):
                draft.unlink()

    def _path(self, record_id: str) -> Path | None:
        """Only an id of our own making is ever part of a path."""
        name = record_id + _SUFFIX
        return self._folder / name if self._names.fullmatch(name) else None

    def _owner_of(self, record: Record) -> str:
        return self._key or record.fields.get("key", DEFAULT_KEY)

    def _refreshed(self, in_background: bool = False) -> Index:
        with self._volume.reading():
            self._index.refresh(in_background)
        return self._index

    def _entry(self, name: str) -> Entry | None:
        try:
            size = in_blocks((self._folder / name).stat().st_size)
        except OSError:
            return None
        if not (record := _read(self._folder / name, with_tensors=False)):
            return Entry(0, size, self._key or DEFAULT_KEY, "", sweep_at=0)  # It may heal.
        owner, group = self._owner_of(record), record.fields.get("name", "")
        listed = record.fields if record.expires_at == math.inf else None
        return Entry(record.created_at, size, owner, group, record.expires_at, listed)

    def _all(self) -> list[Record]:
        entries = self._refreshed().entries().items()
        records = (
            Record(name.removesuffix(_SUFFIX), it.fields) for name, it in entries if it.fields
        )
        return sorted(records, key=lambda each: -each.created_at)

    def _read_whole(self, path: Path) -> Record | None:
        self._volume.check_mounted()
        if not (record := _read(path, with_tensors=True)) and self._index.get(path.name):
            self._index.recheck(path.name)
        return record

    def _write(self, record: Record) -> None:
        path, owner = self._path(record.id), self._owner_of(record)
        assert path
        old = self._refreshed().get(path.name)
        if not old and self._index.counts[owner] >= self._most:
            advice = "wait for some to expire" if self._ttl_s else "delete some (max_voices)"
            raise QuotaError(f"A key may hold {self._most:,} {self._folder.name}: {advice}.")
        data = Serialised(record.tensors, record.fields)
        with self._volume.room_for(owner, in_blocks(data.size), replaced=old.size if old else 0):
            make_folder(self._folder)
            replace_file(path, *data.views)
            self._index.changed(path.name)

    def _remove(self, path: Path) -> None:
        self._volume.check_mounted()
        path.unlink()
        self._index.changed(path.name)


def _read(path: Path, with_tensors: bool) -> Record | None:
    """One that is damaged, or from a later release, is passed over and left alone."""
    try:
        with safe_open(path, "numpy") as file:
            fields = file.metadata() or {}
            if fields.get("format") == FORMAT:
                tensors = tensors_in(np.fromfile(path, np.uint8)) if with_tensors else {}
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


LONGEST_SECRET_S = 7200


class RecordStores:
    def __init__(self, settings: Settings, volume: Volume, key: str) -> None:
        folder, self._ttl_s = settings.data_dir, settings.embedding_ttl_s
        shelf = functools.partial(RecordStore, volume=volume, key=key)
        self.clips = shelf(folder / "embeddings", "emb", self._ttl_s)
        """`model`, and `samples` at 16 kHz; or a client's own `embeddings`, for some `weights`."""
        self.spoken_replies = shelf(folder / "replies", "audio", self._ttl_s)
        """`transcript`."""
        self.voices = shelf(folder / "voices", "voice", most=settings.max_voices)
        """`name`, `consent`, `transcript`, and `samples` at 24 kHz."""
        self.consents = shelf(folder / "consents", "cons", most=settings.max_voices)
        """`name`, `language`, and the `recording` as it was uploaded."""

    async def clip(self, embedding_id: str, param: str) -> Record:
        if record := await self.clips.find(embedding_id):
            return record
        raise NotFoundError(
            f"The embedding {embedding_id[:80]!r} has expired, or never existed.",
            param=param,
            code="embedding_not_found",
        )

    async def keep_sweeping(self) -> NoReturn:
        shelves = self.clips, self.spoken_replies, self.voices, self.consents
        await keep_sweeping([each.sweep for each in shelves], self._ttl_s)


def secrets_store(settings: Settings, volume: Volume) -> RecordStore:
    """`session`, as JSON, and the name of the `key`. All keys share it: a secret names none."""
    return RecordStore(
        settings.data_dir / "secrets", "secret", LONGEST_SECRET_S, volume=volume, key=None
    )
