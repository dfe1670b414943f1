"""Runs work that reads tensors which can be made again, making those that Redis does not have."""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from prometheus_client import Counter
from pydantic import TypeAdapter

from voxfleet_gateway.backend import Backend
from voxfleet_shared.bus.keys import Stage
from voxfleet_shared.bus.timing import count_retries
from voxfleet_shared.concurrency import all_of
from voxfleet_shared.errors import StreamBrokenError, TensorMissingError, UnavailableError
from voxfleet_shared.messages import Delta, Encoded, GenerativeTask, Priority, Task, Token
from voxfleet_shared.tensor_format import Tensors

T = TypeVar("T")
P = TypeVar("P", bound=Delta)

_MOST_LOSSES = 8
_ENCODED = TypeAdapter(Encoded)
_LOOKUPS = Counter("voxfleet_embedding_lookups", "Looks in the embedding cache", ["result"])


@dataclass(frozen=True)
class TensorSpec:
    """How a worker makes the tensors called `name`."""

    name: str
    size_bytes: int
    stage: Stage
    inputs: Callable[[], Tensors]
    task: Callable[[str], Task] | None
    """Given the name of the inputs. With none, the inputs are themselves the tensors."""


@dataclass(frozen=True)
class TensorCache:
    backend: Backend
    recipes: Sequence[TensorSpec]
    priority: Priority

    async def use(self, work: Callable[[], Awaitable[T]]) -> T:
        """`work` is repeated if Redis loses the tensors first."""
        losses = 0
        while True:
            try:
                async with self._at_hand(losses):
                    return await work()
            except TensorMissingError:
                losses += 1

    async def run(self, stage: Stage, task: Task, kind: TypeAdapter[T]) -> T:
        return await self.use(lambda: self.backend.dispatcher.run(stage, task, kind, self.priority))

    async def generate(
        self, stage: Stage, task: GenerativeTask, kind: TypeAdapter[P]
    ) -> AsyncGenerator[P]:
        """A language model's reply, unbroken by the loss of its worker or of Redis."""
        released: list[Token] = []
        losses = 0
        task = task.model_copy(update={"cache_salt": self.backend.key})
        while True:
            resumed = task.model_copy(update={"released": tuple(released)})
            pieces = self.backend.dispatcher.stream(stage, resumed, kind, self.priority)
            try:
                async with contextlib.aclosing(pieces):
                    async with self._at_hand(losses):  # By its first piece, a worker has read them.
                        piece: P | None = await anext(pieces)
                    while piece:
                        released += piece.tokens
                        yield piece
                        piece = await anext(pieces, None)
                return
            except StreamBrokenError:
                pass  # Every break follows some progress, so they need no limit.
            except TensorMissingError:
                losses += 1

    @contextlib.asynccontextmanager
    async def _at_hand(self, losses: int) -> AsyncIterator[None]:
        if losses >= _MOST_LOSSES:
            raise UnavailableError("Redis keeps losing data; it must run with noeviction.")
        for stage in {recipe.stage for recipe in self.recipes if losses}:
            count_retries(stage, "tensor")
        distinct = {recipe.name: recipe for recipe in self.recipes}
        size = sum(recipe.size_bytes for recipe in distinct.values())
        is_live = self.priority is Priority.LIVE  # A call does not wait for files to make room.
        async with self.backend.budget.pin(distinct.keys(), 0 if is_live else size):
            await all_of(map(self._make, distinct.values()))
            yield

    async def _make(self, recipe: TensorSpec) -> None:
        async with self.backend.budget.making(recipe.name) as exists:
            _LOOKUPS.labels("hit" if exists else "miss").inc()
            if not exists and recipe.task:
                async with self.backend.tensors.lend(recipe.inputs()) as inputs:
                    task = recipe.task(inputs)
                    await self.backend.dispatcher.run(recipe.stage, task, _ENCODED, self.priority)
            elif not exists:
                await self.backend.tensors.put(recipe.name, recipe.inputs())
