"""The decoder role of a language model: chats and transcripts."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Sequence

import numpy as np
from pydantic import TypeAdapter

from voxfleet_services.engines.choice import open_engine
from voxfleet_services.engines.engine import Engine, LanguageModel
from voxfleet_services.llm.family import LlmFamily
from voxfleet_services.llm.jobs import Job, chat_job, transcription_job
from voxfleet_services.llm.prompter import Prompter, Rows
from voxfleet_services.llm.writer import Writer
from voxfleet_services.roles.handler import Handler, WorkerContext
from voxfleet_services.roles.streaming import StreamingHandler
from voxfleet_services.watchdog import watched
from voxfleet_shared.bus.consumer import Claim
from voxfleet_shared.chat import Audio, ChatTask, Turn
from voxfleet_shared.messages import Delta
from voxfleet_shared.transcription import TranscribeTask

_TASK: TypeAdapter[ChatTask | TranscribeTask] = TypeAdapter(ChatTask | TranscribeTask)


@contextlib.asynccontextmanager
async def open_llm_decoder(family: LlmFamily, place: WorkerContext) -> AsyncIterator[Handler]:
    checkpoint, compute = place.model.checkpoint, place.runtime.compute
    backbone = family.backbone(checkpoint)
    assert backbone  # Or the model would have no such role.
    prompt_format = family.prompt_format(checkpoint)
    context, size = place.model.card.context, backbone.vocabulary_size
    prompter = await compute(lambda: Prompter(checkpoint, prompt_format, size, context))
    folder = await compute(backbone.loadable_folder)
    model = LanguageModel(folder, backbone.checkpoint.source, context, backbone.vllm_args)
    async with open_engine(
        model, place.model.config, place.runtime, checkpoint.cache_dir
    ) as engine:
        yield LlmDecoder(engine, prompter, place)


class LlmDecoder(StreamingHandler):
    def __init__(self, engine: Engine, prompter: Prompter, place: WorkerContext) -> None:
        super().__init__(engine, place)
        self._prompter = prompter
        context = place.model.card.context
        self._writer = Writer(engine, context, prompter.stop_ids, place.runtime.pulse.set)

    async def check(self) -> None:
        width = self._place.model.card.width
        task = ChatTask(
            turns=(Turn(role="user", parts=(Audio() if width else "Hi",)),), max_tokens=2
        )
        clips = [np.zeros((1, width), np.float32)] if width else []
        async for _ in self._writer.write(self._job(task, clips), task):
            pass

    async def _start(self, claim: Claim) -> AsyncGenerator[Delta]:
        task = _TASK.validate_json(claim.payload)
        clips = [(await self._place.store.get(name))["embeddings"] for name in task.reads]
        job = await asyncio.to_thread(watched(lambda: self._job(task, clips)))
        return self._writer.write(job, task)

    def _job(self, task: ChatTask | TranscribeTask, clips: Sequence[Rows]) -> Job:
        if isinstance(task, ChatTask):
            return chat_job(self._prompter, task, clips)
        return transcription_job(self._prompter, task, clips)
