"""The decoder role: embeddings in, text out."""

from collections.abc import Sequence
from typing import Self

from voxfleet_services.family import EncodedWindow, Transcribed, Transcriber
from voxfleet_services.roles.handler import BlockingHandler
from voxfleet_services.runtime import Runtime
from voxfleet_services.sources import LocatedModel
from voxfleet_shared.bus.consumer import Claim
from voxfleet_shared.bus.tensors import TensorStore
from voxfleet_shared.messages import TranscribeTask


class Decoder(BlockingHandler[Transcriber]):
    @classmethod
    def load(cls, model: LocatedModel, runtime: Runtime, store: TensorStore) -> Self:
        return cls(model.family.load_transcriber(model.checkpoint, runtime), runtime, store)

    async def run(self, batch: Sequence[Claim]) -> list[Transcribed]:
        tasks = [TranscribeTask.model_validate_json(claim.payload) for claim in batch]
        windows = [EncodedWindow(task, await self._store.get(task.embeddings)) for task in tasks]
        return await self._runtime.compute(lambda: self._network.transcribe(windows))
