"""Keeps the workers' answers on disk, so that a job resumes where it stopped."""

import asyncio
import contextlib
import hashlib
import math
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable
from pathlib import Path
from typing import TypeVar

import numpy as np
import prometheus_client
from pydantic import TypeAdapter, ValidationError

from voxfleet_gateway.asr.checkpoint import JobCheckpoint
from voxfleet_gateway.asr.chunking import Window
from voxfleet_gateway.backend.embeddings import digest_of
from voxfleet_gateway.jobs.job import ANSWERS
from voxfleet_gateway.jobs.progress import Meter
from voxfleet_gateway.storage.files import replace_file

T = TypeVar("T")

_END = b"end"
_PIECES = prometheus_client.Counter(
    "voxfleet_job_pieces", "Windows and lines that jobs needed", ["source"]
)


class Journal:
    """An answer is a file of JSON lines, named by its question. A damaged one is made again."""

    def __init__(self, folder: Path, meter: Meter) -> None:
        self._folder = folder / ANSWERS
        self._folder.mkdir(exist_ok=True)
        self._meter = meter

    async def answer(
        self,
        question: str,
        kind: TypeAdapter[T],
        work: Callable[[], AsyncGenerator[T]],
        finished: Callable[[], float],
    ) -> AsyncGenerator[T]:
        """`finished` is called once the answer is safe, and returns the job's progress."""
        path = self._folder / hashlib.sha256(question.encode()).hexdigest()
        recalled = await asyncio.to_thread(_recall, path, kind)
        if recalled is None:
            lines = []
            async with contextlib.aclosing(work()) as pieces:
                async for piece in pieces:
                    lines.append(kind.dump_json(piece))
                    yield piece
            await asyncio.to_thread(replace_file, path, b"\n".join([*lines, _END]))
        else:
            for piece in recalled:
                yield piece
        _PIECES.labels("worker" if recalled is None else "disk").inc()
        self._meter.reached(finished(), is_recalled=recalled is not None)


class WindowCheckpoint(JobCheckpoint):
    """A recording is done up to its earliest window that is under way, in every channel."""

    def __init__(self, journal: Journal, seconds: float | None) -> None:
        self._journal = journal
        self._seconds = seconds
        self._under_way: Counter[float] = Counter()
        self._furthest = 0.0
        self._merged = math.inf

    async def once(
        self, window: Window, question: str, kind: TypeAdapter[T], work: Callable[[], Awaitable[T]]
    ) -> T:
        async def whole() -> AsyncGenerator[T]:
            yield await work()

        [answer] = [each async for each in self.each(window, question, kind, whole)]
        return answer

    async def each(
        self,
        window: Window,
        question: str,
        kind: TypeAdapter[T],
        work: Callable[[], AsyncGenerator[T]],
    ) -> AsyncGenerator[T]:
        self._under_way[window.start_seconds] += 1
        place = f"{window.first_frame} {window.phrases} {question}"
        digest = await digest_of(place, np.ascontiguousarray(window.samples))
        pieces = self._journal.answer(digest, kind, work, lambda: self._finished(window))
        async with contextlib.aclosing(pieces):
            async for piece in pieces:
                yield piece

    def merged_up_to(self, seconds: float) -> None:
        self._merged = seconds

    def _finished(self, window: Window) -> float:
        self._under_way -= Counter([window.start_seconds])
        self._furthest = max(self._furthest, window.end_seconds)
        done = min(min(self._under_way, default=self._furthest), self._merged)
        return done / self._seconds if self._seconds else 0


def _recall(path: Path, kind: TypeAdapter[T]) -> list[T] | None:
    with contextlib.suppress(OSError, ValidationError):
        *lines, last = path.read_bytes().split(b"\n")
        if last == _END:
            return [kind.validate_json(line) for line in lines]
    return None
