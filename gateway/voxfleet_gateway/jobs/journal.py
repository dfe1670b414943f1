"""A job's checkpoint: the workers' replies on disk, so that the job resumes where it stopped."""

import asyncio
import base64
import contextlib
import hashlib
import hmac
import math
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable
from pathlib import Path
from typing import TypeVar

import numpy as np
import prometheus_client
from cryptography.fernet import Fernet, InvalidToken
from pydantic import TypeAdapter, ValidationError

from voxfleet_gateway.asr.checkpoint import JobCheckpoint
from voxfleet_gateway.asr.chunking import AudioWindow
from voxfleet_gateway.backend.embeddings import hash_audio
from voxfleet_gateway.jobs.job import JOURNAL, ProgressMeter
from voxfleet_gateway.storage.files import replace_file

T = TypeVar("T")

_END = b"end"
_PIECES = prometheus_client.Counter(
    "voxfleet_job_pieces", "Windows and lines that jobs needed", ["source"]
)


class Journal:
    """Each reply is a file of JSON lines, named by a hash of its key. A damaged one is redone.

    A redacted job's replies cannot be masked: an item may span windows, and a replay needs the
    exact text. So they are encrypted under their keys, which are digests of the audio and are
    stored nowhere. Only who has the recording can read them, and it goes when the job ends.
    """

    def __init__(self, folder: Path, meter: ProgressMeter, is_encrypted: bool = False) -> None:
        self.is_encrypted = is_encrypted
        self._folder = folder / JOURNAL
        self._folder.mkdir(exist_ok=True)
        self._meter = meter

    async def cached(
        self,
        key: str,
        kind: TypeAdapter[T],
        work: Callable[[], AsyncGenerator[T]],
        finished: Callable[[], float],
    ) -> AsyncGenerator[T]:
        """`finished` is called once the reply is on disk, and returns the job's progress."""
        path = self._folder / hashlib.sha256(key.encode()).hexdigest()
        cipher = _cipher(key) if self.is_encrypted else None
        stored = await asyncio.to_thread(_read_reply, path, kind, cipher)
        if stored is None:
            lines = []
            async with contextlib.aclosing(work()) as pieces:
                async for piece in pieces:
                    lines.append(kind.dump_json(piece))
                    yield piece
            data = b"\n".join([*lines, _END])
            await asyncio.to_thread(replace_file, path, cipher.encrypt(data) if cipher else data)
        else:
            for piece in stored:
                yield piece
        _PIECES.labels("worker" if stored is None else "disk").inc()
        self._meter.update(finished(), stored is not None)


class WindowCheckpoint(JobCheckpoint):
    """A recording counts as done up to its earliest window in flight, in any channel."""

    def __init__(self, journal: Journal, seconds: float | None) -> None:
        self._journal = journal
        self._seconds = seconds
        self._in_flight: Counter[float] = Counter()
        self._furthest = 0.0
        self._progress_limit = math.inf

    async def cached(
        self, window: AudioWindow, key: str, kind: TypeAdapter[T], work: Callable[[], Awaitable[T]]
    ) -> T:
        async def whole() -> AsyncGenerator[T]:
            yield await work()

        [reply] = [each async for each in self.cached_stream(window, key, kind, whole)]
        return reply

    async def cached_stream(
        self,
        window: AudioWindow,
        key: str,
        kind: TypeAdapter[T],
        work: Callable[[], AsyncGenerator[T]],
    ) -> AsyncGenerator[T]:
        self._in_flight[window.start_seconds] += 1
        settings = f"{window.first_frame} {window.phrases} {key}"
        content = window.samples
        if window.embeddings and self._journal.is_encrypted:  # Its samples are only zeros.
            content = window.embeddings.rows.ravel()
        digest = await hash_audio(settings, np.ascontiguousarray(content))
        pieces = self._journal.cached(digest, kind, work, lambda: self._finished(window))
        async with contextlib.aclosing(pieces):
            async for piece in pieces:
                yield piece

    def limit_progress(self, seconds: float) -> None:
        self._progress_limit = seconds

    def _finished(self, window: AudioWindow) -> float:
        self._in_flight -= Counter([window.start_seconds])
        self._furthest = max(self._furthest, window.end_seconds)
        done = min(min(self._in_flight, default=self._furthest), self._progress_limit)
        return done / self._seconds if self._seconds else 0


def _cipher(key: str) -> Fernet:
    """Derived apart from the file's name, which must not give it away."""
    return Fernet(base64.urlsafe_b64encode(hmac.digest(key.encode(), b"journal", "sha256")))


def _read_reply(path: Path, kind: TypeAdapter[T], cipher: Fernet | None) -> list[T] | None:
    with contextlib.suppress(OSError, ValidationError, InvalidToken):
        data = path.read_bytes()
        *lines, last = (cipher.decrypt(data) if cipher else data).split(b"\n")
        if last == _END:
            return [kind.validate_json(line) for line in lines]
    return None
