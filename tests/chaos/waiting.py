"""Waits for what other processes do, without holding up the clients and the proxies."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, overload

T = TypeVar("T")


@overload
async def until(condition: Callable[[], Awaitable[T | None]], every_s: float = ...) -> T: ...
@overload
async def until(condition: Callable[[], T | None], every_s: float = ...) -> T: ...
async def until(condition: Callable[[], Any], every_s: float = 0.05) -> Any:
    while True:
        result = condition()
        if found := await result if inspect.isawaitable(result) else result:
            return found
        await asyncio.sleep(every_s)
