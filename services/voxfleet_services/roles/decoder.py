"""The decoder role: embeddings in, text out."""

from collections.abc import Sequence

from voxfleet_services.family import EncodedWindow, Transcribed
from voxfleet_services.runtime import Runtime
from voxfleet_services.sources import LocatedModel
from voxfleet_shared.bus.consumer import Claim
from voxfleet_shared.bus.tensors import TensorStore
from voxfleet_shared.messages import TranscribeTask


class Decoder:
    concurrency = 1

    def __init__(self, model: LocatedModel, runtime: Runtime, store: TensorStore) -> None:
        self._transcriber = model.family.load_transcriber(model.checkpoint, runtime)
        self._transcriber.warm_up()
        self._runtime = runtime
        self._store = store
        self.batch_size = self._transcriber.batch_size
        self.variant = self._transcriber.variant

    async def run(self, batch: Sequence[Claim]) -> list[Transcribed]:
        tasks = [TranscribeTask.model_validate_json(claim.payload) for claim in batch]
        windows = [EncodedWindow(task, await self._store.get(task.embeddings)) for task in tasks]
        return await self._runtime.compute(lambda: self._transcriber.transcribe(windows))
