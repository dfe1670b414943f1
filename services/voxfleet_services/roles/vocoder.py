"""The vocoder role: speech tokens or text in, audio out."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial
from typing import TypeVar

from pydantic import TypeAdapter

from voxfleet_services.family import TextVocoder, TokenVocoder
from voxfleet_services.roles.handler import Handler, WorkerContext
from voxfleet_shared.bus.consumer import Claim
from voxfleet_shared.bus.replies import TaskResult
from voxfleet_shared.errors import TaskFailedError
from voxfleet_shared.messages import Encoded, Priority
from voxfleet_shared.speech import AudioChunk, EnrolTask, SynthesisTask, VocodeTask
from voxfleet_shared.tensor_format import Tensors

T = TypeVar("T")

_DOWNLOAD_POLL_S = 0.2
"""Fetching a voice takes longer than this only if it is being downloaded."""
_TASK: TypeAdapter[EnrolTask | VocodeTask] = TypeAdapter(EnrolTask | VocodeTask)


@contextlib.asynccontextmanager
async def open_vocoder(context: WorkerContext) -> AsyncIterator[Handler]:
    model, runtime = context.model, context.runtime
    network = await runtime.compute(lambda: model.family.load_vocoder(model.checkpoint, runtime))
    yield Vocoder(network, context)


class Vocoder:
    def __init__(self, network: TextVocoder | TokenVocoder, context: WorkerContext) -> None:
        # Only jobs yield to calls, because someone may be listening to an ordinary request.
        takes_text = not isinstance(network, TokenVocoder)
        self.deprioritised: Sequence[Priority] = (Priority.BACKGROUND,) if takes_text else ()
        self.batch_size = network.batch_size if isinstance(network, TokenVocoder) else 1
        # Two text chunks run in parallel. Unbatched token chunks run serially, with one prefetched.
        # A prefetched batch would miss the token chunks that arrive while it waits.
        self.concurrency = 2 if self.batch_size == 1 else 1
        self.variant = network.variant
        self._network = network
        self._context = context
        self._fetching: dict[tuple[str, bool], asyncio.Task[str]] = {}

    async def check(self) -> None:
        await self._context.runtime.compute(self._network.warm_up)

    async def run(self, batch: Sequence[Claim]) -> list[TaskResult]:
        if isinstance(self._network, TokenVocoder):
            return await self._from_tokens(self._network, batch)
        [claim] = batch
        return [await self._from_text(self._network, claim)]

    async def _from_text(self, network: TextVocoder, claim: Claim) -> TaskResult:
        task = SynthesisTask.model_validate_json(claim.payload)
        voice = await self._fetch_voice(network, task)
        substitute = {"substitute": "" if voice == task.voice else voice}
        parts = network.synthesise(task.model_copy(update={"voice": voice}))
        if not task.eager:  # One reply, so that another worker can take the task over unnoticed.
            every = await self._compute(claim, lambda: list(parts), parallel=True)
            return every[0].model_copy(update=substitute | {"pcm": b"".join(p.pcm for p in every)})
        rate = 0
        while part := await self._compute(claim, lambda: next(parts, None), parallel=True):
            await self._context.send_delta(claim, part.model_copy(update=substitute))
            rate = part.rate
        return AudioChunk(pcm=b"", rate=rate)

    async def _fetch_voice(self, network: TextVocoder, task: SynthesisTask) -> str:
        wanted = task.voice, task.or_default
        if not (fetching := self._fetching.get(wanted)):
            fetching = asyncio.create_task(asyncio.to_thread(network.fetch, *wanted))
            fetching.add_done_callback(lambda _: self._fetching.pop(wanted))
            self._fetching[wanted] = fetching
        await asyncio.wait([fetching], timeout=_DOWNLOAD_POLL_S)
        while not fetching.done():  # A download is not a hang, and must not block other voices.
            self._context.runtime.heartbeat.set()
            self.concurrency += 1
            try:
                await asyncio.wait([fetching], timeout=_DOWNLOAD_POLL_S)
            finally:
                self.concurrency -= 1
        return fetching.result()

    async def _from_tokens(self, network: TokenVocoder, batch: Sequence[Claim]) -> list[TaskResult]:
        outcomes: list[TaskResult] = [TaskFailedError("Cancelled.")] * len(batch)
        token_chunks: dict[int, tuple[VocodeTask, Tensors]] = {}
        for at, claim in enumerate(batch):
            if not claim.is_active:  # Its voice may have gone too.
                continue
            task = _TASK.validate_json(claim.payload)
            tensors = await self._context.store.get(*task.input_tensors)
            if isinstance(task, VocodeTask):
                token_chunks[at] = task, tensors
            else:
                voice = await self._compute(claim, partial(network.enrol, tensors))
                await self._context.store.put(task.voice, voice)
                outcomes[at] = Encoded()

        def vocode_batch() -> None:
            wanted = [at for at in token_chunks if batch[at].is_active]
            results = network.vocode([token_chunks[at] for at in wanted])
            for at, audio in zip(wanted, results, strict=True):
                outcomes[at] = audio

        if token_chunks:
            await self._context.runtime.compute(vocode_batch)
        return outcomes

    async def _compute(self, claim: Claim, work: Callable[[], T], parallel: bool = False) -> T:
        def if_still_wanted() -> T:
            if not claim.is_active:
                raise TaskFailedError("Cancelled.")
            return work()

        return await self._context.runtime.compute(if_still_wanted, parallel)
