"""Runs work on clips' embeddings, encoding a clip only if Redis does not have them."""

import asyncio
import contextlib
import hashlib
import math
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from typing import TypeVar

from prometheus_client import Counter
from pydantic import TypeAdapter

from voxfleet_gateway.audio.levels import Samples
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.catalog import Model
from voxfleet_shared.concurrency import all_of
from voxfleet_shared.errors import StreamBrokenError, TensorMissingError, UnavailableError
from voxfleet_shared.messages import (
    SAMPLE_RATE,
    Encoded,
    EncodeTask,
    GenerativeTask,
    Piece,
    Priority,
    Role,
    Token,
)

T = TypeVar("T")
P = TypeVar("P", bound=Piece)

_MOST_LOSSES = 8
_BYTES_PER_VALUE = 4
_QUICKLY_HASHED_S = 30
_ENCODED = TypeAdapter(Encoded)
_LOOKUPS = Counter("voxfleet_embedding_lookups", "Looks in the embedding cache", ["result"])


class Embedder:
    """`exact` and `whole` are those of `EncodeTask`."""

    def __init__(
        self,
        backend: Backend,
        model: Model,
        priority: Priority,
        exact: bool = True,
        whole: bool = True,
    ) -> None:
        self._backend = backend
        self._model = model
        self._stage = model.stage(Role.ENCODER)
        self._priority = priority
        self._exact, self._whole = exact, whole

    async def use(self, samples: Samples, work: Callable[[str], Awaitable[T]]) -> T:
        """`work` gets the embeddings' name, and is repeated if Redis loses them first."""
        losses = 0
        while True:
            try:
                async with self._encoded([samples], losses) as [name]:
                    return await work(name)
            except TensorMissingError:
                losses += 1

    async def generate(
        self,
        clips: Sequence[Samples],
        task: Callable[[list[str]], GenerativeTask],
        kind: TypeAdapter[P],
    ) -> AsyncGenerator[P]:
        """A language model's reply, unbroken by the loss of its worker or of Redis."""
        decoder, dispatcher = self._model.stage(Role.DECODER), self._backend.dispatcher
        released: list[Token] = []
        losses = 0
        while True:
            try:
                async with self._encoded(clips, losses) as names:
                    resumed = task(names).model_copy(update={"released": tuple(released)})
                    pieces = dispatcher.stream(decoder, resumed, kind, self._priority)
                    async with contextlib.aclosing(pieces):
                        async for piece in pieces:
                            released += piece.tokens
                            yield piece
                return
            except StreamBrokenError:
                pass  # Every break follows some progress, so they need no limit.
            except TensorMissingError:
                losses += 1

    @contextlib.asynccontextmanager
    async def _encoded(self, clips: Sequence[Samples], losses: int) -> AsyncIterator[list[str]]:
        if losses >= _MOST_LOSSES:
            raise UnavailableError("Redis keeps losing data; it must run with noeviction.")
        names = [await self._name(samples) for samples in clips]
        distinct = dict(zip(names, clips, strict=True))
        size = sum(map(self._size_bytes, distinct.values()))
        async with self._backend.budget.pin(distinct.keys(), size):
            await all_of(self._encode(name, samples) for name, samples in distinct.items())
            yield names

    async def _encode(self, name: str, samples: Samples) -> None:
        async with self._backend.budget.making(name) as exists:
            _LOOKUPS.labels("hit" if exists else "miss").inc()
            if exists:
                return
            async with self._backend.tensors.lend({"samples": samples}) as audio:
                task = EncodeTask(
                    audio=audio, embeddings=name, exact=self._exact, whole=self._whole
                )
                await self._backend.dispatcher.run(self._stage, task, _ENCODED, self._priority)

    async def _name(self, samples: Samples) -> str:
        variants = sorted({each.variant for each in self._backend.roster.ready(self._stage)})
        settings = f"{self._model.card.weights} {variants} {self._exact} {self._whole}"
        digest = hashlib.sha256(settings.encode())
        if len(samples) > _QUICKLY_HASHED_S * SAMPLE_RATE:
            await asyncio.to_thread(digest.update, samples.data)
        else:
            digest.update(samples.data)
        return digest.hexdigest()

    def _size_bytes(self, samples: Samples) -> int:
        card = self._model.card
        seconds = max(len(samples) / SAMPLE_RATE, 0 if self._whole else card.window_seconds)
        return math.ceil(seconds * card.tokens_per_second) * card.width * _BYTES_PER_VALUE
