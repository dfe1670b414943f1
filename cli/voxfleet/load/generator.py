"""The load generator: workloads, their results, and closed-loop and open-loop load patterns.

Every request is awaited to its end, so that slow ones are counted too. Timestamps are on the
monotonic clock.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from http import HTTPStatus
from typing import Any, Protocol, Self

from voxfleet.client import retry_after_s
from voxfleet_shared.concurrency import gather_or_cancel
from voxfleet_shared.errors import SetupError

_DEFAULTS: dict[str, dict[str, Any]] = {
    "transcription": {"model": "whisper-1", "language": None},
    "speech": {"model": "tts-1", "language": None, "voice": "alloy", "response_format": "pcm"},
    "chat": {"model": "gpt-audio", "max_tokens": 64},
    "call": {"model": "gpt-realtime", "language": None, "voice": "alloy", "max_tokens": 32},
}


class WorkloadKind(StrEnum):
    TRANSCRIPTION = "transcription"
    SPEECH = "speech"
    CHAT = "chat"
    CALL = "call"

    def fields(self, **given: Any) -> dict[str, Any]:
        """The request's fields: the defaults, overridden by whatever is given and is not None."""
        defaults, chosen = _DEFAULTS[self], {k: v for k, v in given.items() if v is not None}
        if invalid := sorted(chosen.keys() - defaults.keys()):
            raise SetupError(f"--{invalid[0].replace('_', '-')} does not apply to {self}")
        return {name: value for name, value in (defaults | chosen).items() if value is not None}


@dataclass(frozen=True)
class RequestSuccess:
    started: float
    first_output: float
    ended: float
    amount: float
    """In the workload's unit, such as tokens or audio seconds."""
    steps_ms: Mapping[str, float] = field(default_factory=dict)
    """The server's own breakdown of the time to first output."""
    underrun: bool = False
    """Whether playback that began with the first audio would have had a gap."""


@dataclass(frozen=True)
class RequestFailure:
    reason: str
    is_refusal: bool = False
    retry_after_s: float = 1

    @classmethod
    def from_status(cls, status: int, message: str, headers: Mapping[str, str]) -> Self:
        is_refusal = status == HTTPStatus.TOO_MANY_REQUESTS
        return cls(f"{status}: {message}", is_refusal, retry_after_s(headers))


RequestResult = RequestSuccess | RequestFailure
PreparedRequest = Callable[[float], Awaitable[RequestResult]]
"""Sends a prepared request, which was due at the given time."""


class Workload(Protocol):
    @property
    def unit(self) -> str: ...

    async def prepare(self) -> PreparedRequest:
        """Build the next request. This is not counted in its latency."""


@dataclass(frozen=True)
class FixedConcurrency:
    """Closed loop: each client sends a request when its last one ends, and sends at least one."""

    concurrency: int

    def __str__(self) -> str:
        return f"concurrency {self.concurrency}"

    async def send(self, workload: Workload, seconds: float) -> list[RequestResult]:
        results: list[RequestResult] = []
        end = time.monotonic() + seconds

        async def run_client() -> None:
            while True:
                send_request = await workload.prepare()
                results.append(result := await send_request(time.monotonic()))
                if isinstance(result, RequestFailure):
                    await sleep_until(min(time.monotonic() + result.retry_after_s, end))
                if time.monotonic() >= end:
                    return

        await gather_or_cancel(run_client() for _ in range(self.concurrency))
        return results


@dataclass(frozen=True)
class FixedRate:
    """Open loop: requests are evenly spaced. A late one is timed from when it was due."""

    rate: float

    def __str__(self) -> str:
        return f"{self.rate:g} req/s"

    async def send(self, workload: Workload, seconds: float) -> list[RequestResult]:
        async def arrive(number: int) -> RequestResult:
            send_request = await workload.prepare()
            await sleep_until(due := start + number / self.rate)
            return await send_request(due)

        start, sent = time.monotonic(), []
        async with asyncio.TaskGroup() as tasks:
            for number in range(max(1, math.ceil(seconds * self.rate))):
                await sleep_until(start + (number - 1) / self.rate)  # Prepared one interval early.
                sent.append(tasks.create_task(arrive(number)))
            await sleep_until(start + seconds)
        return [task.result() for task in sent]


LoadPattern = FixedConcurrency | FixedRate


async def sleep_until(moment: float) -> None:
    while (left_s := moment - time.monotonic()) > 0:  # noqa: ASYNC110 - a timer may fire early
        await asyncio.sleep(left_s)
