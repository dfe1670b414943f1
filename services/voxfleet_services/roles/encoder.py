"""The encoder role: audio in, embeddings out, both by reference."""

import contextlib
from collections.abc import AsyncIterator, Sequence

from voxfleet_services.family import Clip, Tower
from voxfleet_services.roles.handler import BlockingHandler, Handler, WorkerContext
from voxfleet_services.watchdog import watched
from voxfleet_shared.bus.consumer import Claim
from voxfleet_shared.messages import Encoded, EncodeTask


@contextlib.asynccontextmanager
async def open_encoder(place: WorkerContext) -> AsyncIterator[Handler]:
    model, runtime = place.model, place.runtime
    tower = await runtime.compute(lambda: model.family.load_tower(model.checkpoint, runtime))
    yield Encoder(tower, place)


class Encoder(BlockingHandler[Tower]):
    async def run(self, batch: Sequence[Claim]) -> list[Encoded]:
        tasks = [EncodeTask.model_validate_json(claim.payload) for claim in batch]
        clips = [await self._clip(task) for task in tasks]
        results = await self._runtime.compute(watched(lambda: self._network.encode(clips)))
        for claim, task, result in zip(batch, tasks, results, strict=True):
            if claim.wanted:
                await self._store.put(task.embeddings, result)
        return [Encoded()] * len(batch)

    async def _clip(self, task: EncodeTask) -> Clip:
        audio = await self._store.get(task.audio)
        return Clip(audio["samples"], task.exact, task.whole, audio.get("spans"))
