"""The speech-tokens role: turns a text chunk and a voice into speech tokens."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator
from typing import cast

from voxfleet_services.engines.engine import Engine
from voxfleet_services.engines.factory import open_engine
from voxfleet_services.llm.family import SpeechTokenFamily, SpeechTokenModel
from voxfleet_services.llm.speech_tokens import SpeechTokenGenerator
from voxfleet_services.roles.handler import Handler, WorkerContext
from voxfleet_services.roles.streaming import StreamingHandler
from voxfleet_services.runtime.watchdog import with_watchdog
from voxfleet_shared.bus.consumer import Claim
from voxfleet_shared.messages import Delta, Sampling
from voxfleet_shared.speech import SpeechTokensTask

DEFAULT_CONTEXT = 4096


@contextlib.asynccontextmanager
async def open_speech_tokens(worker: WorkerContext) -> AsyncIterator[Handler]:
    checkpoint, config, runtime = worker.model.checkpoint, worker.model.config, worker.runtime
    family = cast(SpeechTokenFamily, worker.model.family)  # No other kind has this role.
    model = await runtime.compute(lambda: family.load_speech_model(checkpoint))
    llm = await runtime.compute(lambda: model.language_model(config.context or DEFAULT_CONTEXT))
    async with open_engine(llm, config, runtime, checkpoint.cache_dir) as engine:
        yield SpeechTokensHandler(engine, model, llm.context, worker)


class SpeechTokensHandler(StreamingHandler):
    def __init__(
        self, engine: Engine, model: SpeechTokenModel, context: int, worker: WorkerContext
    ) -> None:
        super().__init__(engine, worker)
        self._engine = engine
        self._model = model
        self._generator = SpeechTokenGenerator(engine, context, worker.runtime.heartbeat.set)

    async def check(self) -> None:
        task = SpeechTokensTask(text="Hi", voice="", seed=0)
        prompt = self._model.build_prompt(task, voice_tokens=())
        async for _ in self._engine.generate(prompt.request(Sampling(), max_tokens=2)):
            pass

    async def _start(self, claim: Claim) -> AsyncGenerator[Delta]:
        task = SpeechTokensTask.model_validate_json(claim.payload)
        voice = await self._worker.store.get(task.voice)
        tokens = voice["tokens"].tolist()
        prompt = await asyncio.to_thread(
            with_watchdog(lambda: self._model.build_prompt(task, tokens))
        )
        return self._generator.generate(prompt, task)
