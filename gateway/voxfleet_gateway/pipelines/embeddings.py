"""Runs work on a clip's embeddings, encoding the clip only if Redis does not have them."""

import hashlib
from collections.abc import Awaitable, Callable
from typing import TypeVar

from prometheus_client import Counter
from pydantic import TypeAdapter

from voxfleet_gateway.audio.levels import Samples
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.catalog import Model
from voxfleet_shared.errors import TensorMissingError, UnavailableError
from voxfleet_shared.messages import Encoded, EncodeTask, Priority, Role

T = TypeVar("T")

_MOST_LOSSES = 8
_ENCODED = TypeAdapter(Encoded)
_LOOKUPS = Counter("voxfleet_embedding_lookups", "Looks in the embedding cache", ["result"])


class Embedder:
    def __init__(self, backend: Backend, model: Model, priority: Priority) -> None:
        self._backend = backend
        self._model = model
        self._stage = model.stage(Role.ENCODER)
        self._priority = priority

    async def use(self, samples: Samples, exact: bool, work: Callable[[str], Awaitable[T]]) -> T:
        """`work` gets the embeddings' name, and is repeated if Redis loses them first."""
        name = self._name(samples, exact)
        for _ in range(_MOST_LOSSES):
            try:
                async with self._backend.budget.pin(name, self._model.card.window_bytes) as cached:
                    _LOOKUPS.labels("hit" if cached else "miss").inc()
                    if not cached:
                        await self._encode(samples, name, exact)
                    return await work(name)
            except TensorMissingError:
                continue
        raise UnavailableError("Redis keeps losing data; it must run with noeviction.")

    async def _encode(self, samples: Samples, name: str, exact: bool) -> None:
        async with self._backend.tensors.lend({"samples": samples}) as audio:
            task = EncodeTask(audio=audio, embeddings=name, exact=exact)
            await self._backend.dispatcher.run(self._stage, task, _ENCODED, self._priority)

    def _name(self, samples: Samples, exact: bool) -> str:
        variants = sorted({each.variant for each in self._backend.roster.ready(self._stage)})
        digest = hashlib.sha256(f"{self._model.card.weights} {variants} {exact}".encode())
        digest.update(samples.data)
        return digest.hexdigest()
