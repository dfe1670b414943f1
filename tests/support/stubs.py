"""The real bus and worker loop around handlers that fail on demand."""

import asyncio
import contextlib
import threading

from pydantic import TypeAdapter

from voxfleet_services.worker.loop import WorkerLoop
from voxfleet_shared.bus.consumer import Consumer
from voxfleet_shared.bus.keys import ModelStage
from voxfleet_shared.concurrency import background_tasks
from voxfleet_shared.config import BusConfig
from voxfleet_shared.messages import AsrArchitecture, ModelCard, Priority, Role, Task, WorkerStatus

STAGE = ModelStage("model", Role.DECODER)
ROLES = (Role.ENCODER, Role.DECODER)
LEASE_S = 0.3
CONFIG = BusConfig(lease_s=LEASE_S)


class TextTask(Task):
    text: str


def texts(claims):
    return [TextTask.model_validate_json(claim.payload).text for claim in claims]


def send(dispatcher, text, priority=Priority.REQUEST):
    return asyncio.create_task(
        dispatcher.run(STAGE, TextTask(text=text), TypeAdapter(TextTask), priority)
    )


def worker_status(worker="one", weights="aaa", role=Role.DECODER, model="model", **changes):
    card = ModelCard(
        family="stand-in",
        source=f"owner/{model}",
        weights=weights,
        roles=ROLES,
        capabilities=changes.pop("capabilities", ("transcription",)),
        asr=AsrArchitecture.ENCODER_DECODER,
        languages=("en", "de"),
        window_seconds=30,
        decoder_weights=changes.pop("decoder_weights", ""),
    )
    fields = {"state": "ready", "card": card} | changes
    return WorkerStatus(worker=worker, role=role, model=model, host="here", pid=1, **fields)


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


class UppercaseHandler:
    """Answers in capitals. `before` runs first on each batch, and may stall or raise."""

    variant = ""
    deprioritised = (Priority.REQUEST, Priority.BACKGROUND)

    def __init__(self, before=None, batch_size=4, concurrency=1):
        self.batch_size, self.concurrency = batch_size, concurrency
        self.batches = []
        self._before = before

    async def check(self):
        pass

    async def run(self, batch):
        self.batches.append(texts(batch))
        if self._before:
            await self._before(batch)
        return [TextTask(text=text.upper()) for text in texts(batch)]


def worker_loop(bus, handler, stage=STAGE, config=CONFIG, heartbeat=None):
    return WorkerLoop(
        Consumer(bus, stage, config.lease_s), handler, config, heartbeat or threading.Event()
    )


@contextlib.asynccontextmanager
async def running_worker(bus, handler, stage=STAGE, config=CONFIG):
    async with background_tasks(worker_loop(bus, handler, stage, config).run(asyncio.Event())):
        yield handler
