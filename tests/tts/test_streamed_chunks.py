"""A text chunk whose audio comes in parts, from a worker that may be lost between them."""

import asyncio
import contextlib
import threading
from types import SimpleNamespace

from tests.support.stubs import CONFIG, STAGE
from voxfleet_gateway.tts.synthesis import ChunkRequest, synthesise_chunk
from voxfleet_services.roles.handler import WorkerContext
from voxfleet_services.roles.vocoder import Vocoder
from voxfleet_services.runtime import Runtime
from voxfleet_services.worker.loop import WorkerLoop
from voxfleet_shared.bus.consumer import Consumer
from voxfleet_shared.bus.dispatcher import Dispatcher
from voxfleet_shared.bus.registry import WorkerRegistry
from voxfleet_shared.concurrency import background_tasks
from voxfleet_shared.messages import Priority
from voxfleet_shared.speech import AudioChunk, TimedSpan

WORDS = (TimedSpan(start=0, end=2, start_s=0, end_s=1),)


class TwoParts:
    variant = ""

    def __init__(self, stalls=False):
        self.go_on = threading.Event()
        if not stalls:
            self.go_on.set()

    def fetch(self, voice, or_default):
        return voice

    def synthesise(self, task):
        yield AudioChunk(pcm=b"open", rate=1, words=WORDS)
        self.go_on.wait(60)
        yield AudioChunk(pcm=b"rest", rate=1)


def worker(bus, network):
    consumer, runtime = Consumer(bus, STAGE, CONFIG.lease_s), Runtime()
    vocoder = Vocoder(network, WorkerContext(None, runtime, None, consumer.send_delta))
    loop = WorkerLoop(consumer, vocoder, CONFIG, runtime.heartbeat)
    return background_tasks(loop.run(asyncio.Event()))


@contextlib.asynccontextmanager
async def speaking(bus, eager):
    dispatcher = Dispatcher(bus, WorkerRegistry(bus, CONFIG), worker_wait_s=60)
    model = SimpleNamespace(stage=lambda _: STAGE, card=SimpleNamespace(streams_audio=True))
    voice = SimpleNamespace(name="any", model=model, reference=None)
    chunk = ChunkRequest("Hi", voice, "", 0, True, eager, Priority.REQUEST)
    async with background_tasks(dispatcher.read_replies()):
        yield synthesise_chunk(SimpleNamespace(dispatcher=dispatcher), chunk)


async def test_a_chunk_that_nobody_waits_for_comes_whole(bus):
    async with speaking(bus, eager=False) as parts, worker(bus, TwoParts()):
        assert [(each.pcm, each.words) async for each in parts] == [(b"openrest", WORDS)]


async def test_another_worker_sends_only_the_rest(bus):
    stalled = TwoParts(stalls=True)
    async with speaking(bus, eager=True) as parts:
        async with worker(bus, stalled):
            first = await anext(parts)
        stalled.go_on.set()
        async with worker(bus, TwoParts()):
            later = [(each.pcm, each.words) async for each in parts]
    assert [(first.pcm, first.words), *later] == [(b"open", WORDS), (b"rest", ())]
