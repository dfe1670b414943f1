"""The encoder role: audio in, embeddings out, both by reference."""

from collections.abc import Sequence
from typing import Self

from voxfleet_services.family import Clip, Tower
from voxfleet_services.roles.handler import BlockingHandler
from voxfleet_services.runtime import Runtime
from voxfleet_services.sources import LocatedModel
from voxfleet_shared.bus.consumer import Claim
from voxfleet_shared.bus.tensors import TensorStore
from voxfleet_shared.messages import Encoded, EncodeTask


class Encoder(BlockingHandler[Tower]):
    @classmethod
    def load(cls, model: LocatedModel, runtime: Runtime, store: TensorStore) -> Self:
        return cls(model.family.load_tower(model.checkpoint, runtime), runtime, store)

    async def run(self, batch: Sequence[Claim]) -> list[Encoded]:
        tasks = [EncodeTask.model_validate_json(claim.payload) for claim in batch]
        clips = [Clip((await self._store.get(t.audio))["samples"], t.exact) for t in tasks]
        results = await self._runtime.compute(lambda: self._network.encode(clips))
        for claim, task, result in zip(batch, tasks, results, strict=True):
            if claim.wanted:
                await self._store.put(task.embeddings, result)
        return [Encoded()] * len(batch)
