"""The decoder role: text and embeddings in, text out."""

import contextlib
from collections.abc import AsyncIterator, Sequence

from voxfleet_services.family import EncodedWindow, Transcribed, Transcriber
from voxfleet_services.llm.family import LlmFamily
from voxfleet_services.roles.handler import BlockingHandler, Handler, WorkerContext
from voxfleet_services.watchdog import watched
from voxfleet_shared.bus.consumer import Claim
from voxfleet_shared.transcription import TranscribeTask


@contextlib.asynccontextmanager
async def open_decoder(place: WorkerContext) -> AsyncIterator[Handler]:
    family, checkpoint, runtime = place.model.family, place.model.checkpoint, place.runtime
    if isinstance(family, LlmFamily):
        from voxfleet_services.roles.llm_decoder import open_llm_decoder

        async with open_llm_decoder(family, place) as handler:
            yield handler
    else:
        transcriber = await runtime.compute(lambda: family.load_transcriber(checkpoint, runtime))
        yield WindowDecoder(transcriber, place)


class WindowDecoder(BlockingHandler[Transcriber]):
    async def run(self, batch: Sequence[Claim]) -> list[Transcribed]:
        tasks = [TranscribeTask.model_validate_json(claim.payload) for claim in batch]
        windows = [EncodedWindow(task, await self._store.get(task.embeddings)) for task in tasks]
        return await self._runtime.compute(watched(lambda: self._network.transcribe(windows)))
