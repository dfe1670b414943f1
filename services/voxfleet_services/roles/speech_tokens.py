"""The speech-tokens role: a line of text and a voice in, speech tokens out."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator

from voxfleet_services.engines.choice import open_engine
from voxfleet_services.engines.engine import Engine
from voxfleet_services.llm.speaker import Speaker
from voxfleet_services.llm.speech import SpeechModel
from voxfleet_services.roles.handler import Handler, WorkerContext
from voxfleet_services.roles.streaming import StreamingHandler
from voxfleet_services.watchdog import watched
from voxfleet_shared.bus.consumer import Claim
from voxfleet_shared.messages import Delta, Sampling
from voxfleet_shared.speech import SpeechTokensTask

DEFAULT_CONTEXT = 4096


@contextlib.asynccontextmanager
async def open_speech_tokens(place: WorkerContext) -> AsyncIterator[Handler]:
    checkpoint, config, runtime = place.model.checkpoint, place.model.config, place.runtime
    model = await runtime.compute(lambda: place.model.family.load_speech_model(checkpoint))
    loadable = await runtime.compute(lambda: model.loadable(config.context or DEFAULT_CONTEXT))
    async with open_engine(loadable, config, runtime, checkpoint.cache_dir) as engine:
        yield SpeechTokensHandler(engine, model, loadable.context, place)


class SpeechTokensHandler(StreamingHandler):
    def __init__(
        self, engine: Engine, model: SpeechModel, context: int, place: WorkerContext
    ) -> None:
        super().__init__(engine, place)
        self._engine = engine
        self._model = model
        self._speaker = Speaker(engine, context, place.runtime.pulse.set)

    async def check(self) -> None:
        line = self._model.line(SpeechTokensTask(text="Hi", voice="", seed=0), voice_tokens=())
        async for _ in self._engine.generate(line.generation(Sampling(), max_tokens=2)):
            pass

    async def _start(self, claim: Claim) -> AsyncGenerator[Delta]:
        task = SpeechTokensTask.model_validate_json(claim.payload)
        voice = await self._place.store.get(task.voice)
        tokens = voice["tokens"].tolist()
        line = await asyncio.to_thread(watched(lambda: self._model.line(task, tokens)))
        return self._speaker.speak(line, task)
