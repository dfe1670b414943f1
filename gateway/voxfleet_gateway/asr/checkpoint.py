"""Lets an interrupted job skip the work that it had finished.

A recording is always cut into the same windows, and every decision about a window follows from the
workers' replies. So a checkpoint only has to cache those replies.
"""

from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import TypeVar

from pydantic import TypeAdapter

from voxfleet_gateway.asr.chunking import AudioWindow

T = TypeVar("T")


class JobCheckpoint:
    """This base class caches nothing, which suits a request that is not a job.

    A `key` must hold everything that the reply depends on, besides the window itself.
    """

    async def cached(
        self, window: AudioWindow, key: str, kind: TypeAdapter[T], work: Callable[[], Awaitable[T]]
    ) -> T:
        """Return the reply that `work` gave before, or else run it now."""
        return await work()

    def cached_stream(
        self,
        window: AudioWindow,
        key: str,
        kind: TypeAdapter[T],
        work: Callable[[], AsyncGenerator[T]],
    ) -> AsyncGenerator[T]:
        """The same for a streamed reply, which is cached only if it is complete."""
        return work()

    def limit_progress(self, seconds: float) -> None:
        """With separate channels, progress is that of the slowest, which no window shows."""


NO_CHECKPOINT = JobCheckpoint()
