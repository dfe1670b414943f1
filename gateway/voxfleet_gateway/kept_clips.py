"""The audio behind embedding ids, in the data directory, which gateways may share.

A clip is a safetensors file named by its id. It holds `samples` at 16 kHz, and its metadata has
`format`, `model` and `expires_at`. The embeddings themselves are only ever a cache.
"""

import asyncio
import contextlib
import math
import os
import re
import secrets
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import safetensors.numpy
from safetensors import SafetensorError, safe_open

from voxfleet_gateway.audio.levels import Samples
from voxfleet_shared.errors import NotFoundError, UnavailableError

FORMAT = "1"

_ID = re.compile(r"emb_[0-9a-f]{32}")
_UNREADABLE = (KeyError, OSError, SafetensorError, TypeError, ValueError)
_SWEEP_S = 60
_ABANDONED_S = 3600
"""A draft this old was left by a gateway that died."""


@dataclass(frozen=True)
class KeptClip:
    id: str
    model: str
    expires_at: int
    samples: Samples


class KeptClips:
    def __init__(self, data_dir: Path, ttl_s: float) -> None:
        self._folder = data_dir / "embeddings"
        self._ttl_s = ttl_s

    async def keep(self, model: str, samples: Samples) -> KeptClip:
        expires_at = math.ceil(time.time() + self._ttl_s)
        clip = KeptClip(f"emb_{secrets.token_hex(16)}", model, expires_at, samples)
        try:
            await asyncio.to_thread(self._write, clip)
        except OSError as error:
            raise UnavailableError(f"Cannot write to data_dir: {error.strerror}.") from None
        return clip

    async def find(self, clip_id: str, param: str) -> KeptClip:
        clip = await asyncio.to_thread(self._read, clip_id) if _ID.fullmatch(clip_id) else None
        if not clip or clip.expires_at <= time.time():
            raise NotFoundError(
                f"The embedding {clip_id[:80]!r} has expired, or never existed.",
                param=param,
                code="embedding_not_found",
            )
        return clip

    async def keep_sweeping(self) -> NoReturn:
        while True:
            await asyncio.to_thread(self._sweep)
            await asyncio.sleep(min(_SWEEP_S, max(self._ttl_s, 1)))

    def _path(self, clip_id: str) -> Path:
        return self._folder / f"{clip_id}.safetensors"

    def _write(self, clip: KeptClip) -> None:
        metadata = {"format": FORMAT, "model": clip.model, "expires_at": str(clip.expires_at)}
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = self._path(clip.id).with_suffix(".draft")
        try:
            with draft.open("wb") as file:
                file.write(safetensors.numpy.save({"samples": clip.samples}, metadata))
                file.flush()
                os.fsync(file.fileno())
            draft.rename(self._path(clip.id))
        finally:
            draft.unlink(missing_ok=True)

    def _read(self, clip_id: str) -> KeptClip | None:
        with contextlib.suppress(*_UNREADABLE), safe_open(self._path(clip_id), "numpy") as file:
            metadata = file.metadata()
            if metadata["format"] == FORMAT:
                expires_at = int(metadata["expires_at"])
                return KeptClip(clip_id, metadata["model"], expires_at, file.get_tensor("samples"))
        return None

    def _sweep(self) -> None:
        for path in self._folder.glob("emb_*"):
            with contextlib.suppress(*_UNREADABLE):
                if _expiry(path) <= time.time():
                    path.unlink()


def _expiry(path: Path) -> float:
    if path.suffix == ".draft":
        return path.stat().st_mtime + _ABANDONED_S
    with safe_open(path, "numpy") as file:
        return int(file.metadata()["expires_at"])
