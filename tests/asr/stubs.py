"""Runs the ASR pipeline against scripted workers."""

import contextlib

import numpy as np

from tests.support.stubs import running_worker, worker_status
from voxfleet_gateway.asr.pipeline import transcribe
from voxfleet_gateway.asr.request import TranscriptionRequest
from voxfleet_gateway.audio.decoding import InMemoryAudio
from voxfleet_gateway.backend import Backend
from voxfleet_gateway.catalog import ServedModel
from voxfleet_shared.bus.tensors import TensorStore
from voxfleet_shared.config import Settings
from voxfleet_shared.messages import Encoded, EncodeTask, Role
from voxfleet_shared.transcription import TranscribeTask


class Handler:
    batch_size = concurrency = 1

    def __init__(self, kind, handle):
        self._kind, self._handle = kind, handle

    async def run(self, batch):
        return [await self._handle(self._kind.model_validate_json(batch[0].payload))]


def served_model(**card):
    return ServedModel("model", worker_status().card.model_copy(update=card))


@contextlib.asynccontextmanager
async def pipeline(bus, redis_server, answer, samples, request=None):
    """Gives the pipeline's events. `answer(task, exact)` makes the decoder's reply."""
    store, request = TensorStore(bus), request or TranscriptionRequest(served_model())

    async def encode(task):
        await store.put(task.embeddings, {"exact": np.array([task.exact])})
        return Encoded()

    async def decode(task):
        return answer(task, bool((await store.get(task.embeddings))["exact"][0]))

    backend = Backend(Settings(redis_url=redis_server.url))
    await backend.registry.refresh()
    async with (
        backend.running(),
        running_worker(bus, Handler(EncodeTask, encode), request.model.stage(Role.ENCODER)),
        running_worker(bus, Handler(TranscribeTask, decode), request.model.stage(Role.DECODER)),
        contextlib.aclosing(transcribe(backend, request, InMemoryAudio(samples))) as events,
    ):
        yield events


async def run_pipeline(*arguments):
    async with pipeline(*arguments) as events:
        return [event async for event in events][-1]


def warning_codes(transcript):
    return [notice.code for notice in transcript.notices]
