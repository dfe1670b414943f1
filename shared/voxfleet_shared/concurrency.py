"""Small asyncio patterns used on both sides of the bus."""

import asyncio
import contextlib
import contextvars
import threading
from collections import deque
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Callable,
    Coroutine,
    Iterable,
)
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

T = TypeVar("T")


async def cancel_all(tasks: Iterable[asyncio.Future[Any]]) -> None:
    """Cancel the tasks and wait for their clean-up, ignoring their results and errors."""
    tasks = list(tasks)
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def race(*coroutines: Coroutine[Any, Any, T]) -> T:
    """Return the result of the first coroutine to end, or raise its error, and cancel the rest."""
    tasks = [asyncio.create_task(each) for each in coroutines]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task in done).result()
    finally:
        await cancel_all(tasks)


async def run_unless_stopped(work: Coroutine[Any, Any, T], stop: asyncio.Event) -> T | None:
    async def stopped() -> None:
        await stop.wait()

    return await race(work, stopped())


async def gather_or_cancel(coroutines: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Like `asyncio.gather`, except that one failure cancels the rest."""
    tasks = [asyncio.create_task(each) for each in coroutines]
    try:
        return await asyncio.gather(*tasks)
    finally:
        await cancel_all(tasks)


async def to_daemon_thread(work: Callable[[], T]) -> T:
    """Like `asyncio.to_thread`, except that the process can exit without waiting for `work`."""
    result = Future[T]()
    result.set_running_or_notify_cancel()

    def run() -> None:
        try:
            result.set_result(work())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[run], daemon=True).start()
    return await asyncio.wrap_future(result)


@contextlib.asynccontextmanager
async def background_tasks(*coroutines: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Run the coroutines during the block. If one fails, so does the block."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(each) for each in coroutines]
            yield
            for task in tasks:
                task.cancel()
    except BaseExceptionGroup as errors:
        raise errors.exceptions[0] from errors.exceptions[0].__cause__


class ReadAhead(Generic[T]):
    """Runs a generator to its end in a task, and buffers its items for a slower reader."""

    def __init__(self, source: AsyncIterator[T]) -> None:
        self._items: deque[T] = deque()
        self._changed = asyncio.Event()
        self.task = asyncio.create_task(self._fill(source))

    async def __aiter__(self) -> AsyncIterator[T]:
        while self._items or not self.task.done():
            if self._items:
                yield self._items.popleft()
            else:
                self._changed.clear()
                await self._changed.wait()
        self.task.result()

    async def aclose(self) -> None:
        await cancel_all([self.task])

    async def _fill(self, source: AsyncIterator[T]) -> None:
        try:
            async for item in source:
                self._items.append(item)
                self._changed.set()
        finally:
            self._changed.set()


async def chain_prefetched(
    sources: AsyncIterable[AsyncIterator[T]], concurrency: Callable[[], float]
) -> AsyncGenerator[T]:
    """Yield each source's items in order, while the next few sources run ahead.

    A source counts against `concurrency` until it is read, so a slow reader applies backpressure.
    """
    active: deque[ReadAhead[T]] = deque()
    progressed = asyncio.Event()

    async def start() -> AsyncIterator[ReadAhead[T]]:
        async for source in sources:
            active.append(ReadAhead(source))
            yield active[-1]
            while len(active) >= concurrency():
                progressed.clear()
                await progressed.wait()

    try:
        async with contextlib.aclosing(ReadAhead(start())) as started:
            async for first in started:
                async for item in first:
                    yield item
                    progressed.set()
                active.popleft()
                progressed.set()
    finally:
        # Cancel all before awaiting any, since a second cancellation would interrupt the wait.
        await cancel_all(each.task for each in active)
