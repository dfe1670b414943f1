"""Runs tasks that read cached tensors, and recomputes any tensor that Redis does not have."""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from prometheus_client import Counter
from pydantic import TypeAdapter

from voxfleet_gateway.backend import Backend
from voxfleet_shared.bus.dispatcher import count_retries
from voxfleet_shared.bus.keys import ModelStage
from voxfleet_shared.concurrency import gather_or_cancel
from voxfleet_shared.errors import StreamBrokenError, TensorMissingError, UnavailableError
from voxfleet_shared.messages import Delta, Encoded, GenerativeTask, Priority, Task, Token
from voxfleet_shared.tensor_format import Tensors

T = TypeVar("T")
D = TypeVar("D", bound=Delta)

_MAX_LOSSES = 8
_ENCODED = TypeAdapter(Encoded)
_LOOKUPS = Counter("voxfleet_embedding_lookups", "Lookups in the embedding cache", ["result"])


@dataclass(frozen=True)
class TensorSpec:
    """How a worker computes the tensors called `name`."""

    name: str
    size_bytes: int
    stage: ModelStage
    inputs: Callable[[], Tensors]
    task: Callable[[str], Task] | None
    """Builds the task from the inputs' name. If None, the inputs are stored as they are."""


@dataclass(frozen=True)
class TensorCache:
    backend: Backend
    specs: Sequence[TensorSpec]
    priority: Priority

    async def use(self, work: Callable[[], Awaitable[T]]) -> T:
        """Run `work` with the tensors in Redis, and repeat it if Redis loses them first."""
        losses = 0
        while True:
            try:
                async with self._pinned(losses):
                    return await work()
            except TensorMissingError:
                losses += 1

    async def run(self, stage: ModelStage, task: Task, reply_type: TypeAdapter[T]) -> T:
        return await self.use(
            lambda: self.backend.dispatcher.run(stage, task, reply_type, self.priority)
        )

    async def generate(
        self, stage: ModelStage, task: GenerativeTask, reply_type: TypeAdapter[D]
    ) -> AsyncGenerator[D]:
        """Stream a language model's reply, resuming at its last token if a worker or Redis dies."""
        generated: list[Token] = []
        losses = 0
        task = task.model_copy(update={"cache_salt": self.backend.key})
        while True:
            resumed = task.model_copy(update={"released": tuple(generated)})
            deltas = self.backend.dispatcher.stream(stage, resumed, reply_type, self.priority)
            try:
                async with contextlib.aclosing(deltas):
                    async with self._pinned(losses):  # The first delta means they were read.
                        delta: D | None = await anext(deltas)
                    while delta:
                        generated += delta.tokens
                        yield delta
                        delta = await anext(deltas, None)
                return
            except StreamBrokenError:
                pass  # Every break follows some progress, so resuming needs no limit.
            except TensorMissingError:
                losses += 1

    @contextlib.asynccontextmanager
    async def _pinned(self, losses: int) -> AsyncIterator[None]:
        if losses >= _MAX_LOSSES:
            raise UnavailableError("Redis keeps losing data; it must run with noeviction.")
        for stage in {spec.stage for spec in self.specs if losses}:
            count_retries(stage, "tensor")
        distinct = {spec.name: spec for spec in self.specs}
        size = sum(spec.size_bytes for spec in distinct.values())
        is_live = self.priority is Priority.LIVE  # Calls never wait for the budget.
        async with self.backend.tensor_budget.pin(distinct.keys(), 0 if is_live else size):
            await gather_or_cancel(map(self._compute_if_missing, distinct.values()))
            yield

    async def _compute_if_missing(self, spec: TensorSpec) -> None:
        async with self.backend.tensor_budget.compute_lock(spec.name) as exists:
            _LOOKUPS.labels("hit" if exists else "miss").inc()
            if not exists and spec.task:
                async with self.backend.tensors.temporary(spec.inputs()) as inputs:
                    task = spec.task(inputs)
                    await self.backend.dispatcher.run(spec.stage, task, _ENCODED, self.priority)
            elif not exists:
                await self.backend.tensors.put(spec.name, spec.inputs())
