"""The decoder role on an LLM engine: chat and transcription."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Sequence

import numpy as np
from pydantic import TypeAdapter

from voxfleet_services.engines.engine import Engine, LanguageModel
from voxfleet_services.engines.factory import open_engine
from voxfleet_services.llm.family import LlmFamily
from voxfleet_services.llm.generation import (
    GenerationPlan,
    TextGenerator,
    plan_chat,
    plan_transcription,
)
from voxfleet_services.llm.prompt_builder import PromptBuilder, Rows
from voxfleet_services.roles.handler import Handler, WorkerContext
from voxfleet_services.roles.streaming import StreamingHandler
from voxfleet_services.runtime.watchdog import with_watchdog
from voxfleet_shared.bus.consumer import Claim
from voxfleet_shared.chat import AudioPlaceholder, ChatTask, Turn
from voxfleet_shared.messages import Delta
from voxfleet_shared.transcription import TranscribeTask

_TASK: TypeAdapter[ChatTask | TranscribeTask] = TypeAdapter(ChatTask | TranscribeTask)


@contextlib.asynccontextmanager
async def open_llm_decoder(family: LlmFamily, worker: WorkerContext) -> AsyncIterator[Handler]:
    checkpoint, compute = worker.model.checkpoint, worker.runtime.compute
    backbone = family.backbone(checkpoint)
    assert backbone  # Or the model would have no such role.
    prompt_format = family.prompt_format(checkpoint)
    context, size = worker.model.card.context, backbone.vocabulary_size
    builder = await compute(lambda: PromptBuilder(checkpoint, prompt_format, size, context))
    folder = await compute(backbone.loadable_folder)
    model = LanguageModel(folder, backbone.checkpoint.source, context, backbone.vllm_args)
    async with open_engine(
        model, worker.model.config, worker.runtime, checkpoint.cache_dir
    ) as engine:
        yield LlmDecoder(engine, builder, worker)


class LlmDecoder(StreamingHandler):
    def __init__(self, engine: Engine, builder: PromptBuilder, worker: WorkerContext) -> None:
        super().__init__(engine, worker)
        self._builder = builder
        context = worker.model.card.context
        self._generator = TextGenerator(
            engine, context, builder.stop_ids, worker.runtime.heartbeat.set
        )

    async def check(self) -> None:
        width = self._worker.model.card.width
        task = ChatTask(
            turns=(Turn(role="user", parts=(AudioPlaceholder() if width else "Hi",)),), max_tokens=2
        )
        clips = [np.zeros((1, width), np.float32)] if width else []
        async for _ in self._generator.generate(self._plan(task, clips), task):
            pass

    async def _start(self, claim: Claim) -> AsyncGenerator[Delta]:
        task = _TASK.validate_json(claim.payload)
        clips = [(await self._worker.store.get(name))["embeddings"] for name in task.input_tensors]
        plan = await asyncio.to_thread(with_watchdog(lambda: self._plan(task, clips)))
        return self._generator.generate(plan, task)

    def _plan(self, task: ChatTask | TranscribeTask, clips: Sequence[Rows]) -> GenerationPlan:
        if isinstance(task, ChatTask):
            return plan_chat(self._builder, task, clips)
        return plan_transcription(self._builder, task, clips)
