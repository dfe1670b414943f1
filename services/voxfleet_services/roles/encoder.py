"""The encoder role: audio in, embeddings out, both by reference."""

import contextlib
from collections.abc import AsyncIterator, Sequence

from voxfleet_services.family import AudioClip, MultiStream, Tower
from voxfleet_services.roles.handler import BlockingHandler, Handler, WorkerContext
from voxfleet_shared.bus.consumer import Claim
from voxfleet_shared.messages import Encoded, EncodeTask


@contextlib.asynccontextmanager
async def open_encoder(context: WorkerContext) -> AsyncIterator[Handler]:
    model, runtime = context.model, context.runtime
    tower = await runtime.compute(lambda: model.family.load_tower(model.checkpoint, runtime))
    yield EncoderHandler(tower, context)


class EncoderHandler(BlockingHandler[Tower]):
    def __init__(self, network: Tower, context: WorkerContext) -> None:
        super().__init__(network, context)
        if isinstance(network, MultiStream):
            self.concurrency = network.streams

    async def run(self, batch: Sequence[Claim]) -> list[Encoded]:
        tasks = [EncodeTask.model_validate_json(claim.payload) for claim in batch]
        clips = [await self._read_clip(task) for task in tasks]
        results = await self._runtime.compute(
            lambda: self._network.encode(clips), parallel=self.concurrency > 1
        )
        for claim, task, result in zip(batch, tasks, results, strict=True):
            if claim.is_active:
                await self._store.put(task.embeddings, result)
        return [Encoded()] * len(batch)

    async def _read_clip(self, task: EncodeTask) -> AudioClip:
        audio = await self._store.get(task.audio)
        return AudioClip(audio["samples"], task.exact, task.whole, audio.get("spans"))
