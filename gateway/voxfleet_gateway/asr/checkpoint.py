"""Lets a job that was interrupted pass over the work that it had finished.

A recording is always cut into the same windows, and whatever is decided about a window follows
from the workers' answers. So those answers are all that need be kept.
"""

from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import TypeVar

from pydantic import TypeAdapter

from voxfleet_gateway.asr.chunking import Window

T = TypeVar("T")


class JobCheckpoint:
    """This one keeps nothing, as suits a request.

    `question` must hold everything besides the window's samples that the answer depends on.
    """

    async def once(
        self, window: Window, question: str, kind: TypeAdapter[T], work: Callable[[], Awaitable[T]]
    ) -> T:
        """The answer that `work` gave before, or else gives now."""
        return await work()

    def each(
        self,
        window: Window,
        question: str,
        kind: TypeAdapter[T],
        work: Callable[[], AsyncGenerator[T]],
    ) -> AsyncGenerator[T]:
        """The same for an answer in pieces, which is kept only if it is whole."""
        return work()

    def merged_up_to(self, seconds: float) -> None:
        """With separate channels, a window says nothing of how far the other channels are."""


NO_CHECKPOINT = JobCheckpoint()
