"""The vocoder role: speech tokens, or text, in and sound out."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial
from typing import TypeVar

from pydantic import TypeAdapter

from voxfleet_services.family import TextVocoder, TokenVocoder
from voxfleet_services.roles.handler import Handler, WorkerContext
from voxfleet_services.watchdog import watched
from voxfleet_shared.bus.consumer import Claim
from voxfleet_shared.bus.replies import Outcome
from voxfleet_shared.errors import TaskFailedError
from voxfleet_shared.messages import Encoded, Priority
from voxfleet_shared.speech import EnrolTask, SynthesisTask, VocodeTask
from voxfleet_shared.tensor_format import Tensors

T = TypeVar("T")

_DOWNLOAD_S = 0.2
"""Finding a voice takes longer only when it is being downloaded."""
_TASK: TypeAdapter[EnrolTask | VocodeTask] = TypeAdapter(EnrolTask | VocodeTask)


@contextlib.asynccontextmanager
async def open_vocoder(place: WorkerContext) -> AsyncIterator[Handler]:
    model, runtime = place.model, place.runtime
    network = await runtime.compute(lambda: model.family.load_vocoder(model.checkpoint, runtime))
    yield Vocoder(network, place)


class Vocoder:
    def __init__(self, network: TextVocoder | TokenVocoder, place: WorkerContext) -> None:
        # Someone is listening to a plain request, perhaps in a call.
        is_by_line = not isinstance(network, TokenVocoder)
        self.gives_way: Sequence[Priority] = (Priority.BACKGROUND,) if is_by_line else ()
        self.batch_size = network.batch_size if isinstance(network, TokenVocoder) else 1
        # Lines run side by side. Lone hops take turns, but the next is fetched meanwhile.
        # A batch that was claimed early would leave out the hops that come while it waits.
        self.concurrency = 2 if self.batch_size == 1 else 1
        self.variant = network.variant
        self._network = network
        self._place = place
        self._fetching: dict[tuple[str, bool], asyncio.Task[str]] = {}

    async def check(self) -> None:
        await self._place.runtime.compute(watched(self._network.warm_up))

    async def run(self, batch: Sequence[Claim]) -> list[Outcome]:
        if isinstance(self._network, TokenVocoder):
            return await self._from_tokens(self._network, batch)
        [claim] = batch
        return [await self._from_text(self._network, claim)]

    async def _from_text(self, network: TextVocoder, claim: Claim) -> Outcome:
        task = SynthesisTask.model_validate_json(claim.payload)
        voice = await self._fetched(network, task)
        sound = await self._compute(
            claim, lambda: network.say(task.text, voice, task.ahead), at_once=True
        )
        return sound if voice == task.voice else sound.model_copy(update={"substitute": voice})

    async def _fetched(self, network: TextVocoder, task: SynthesisTask) -> str:
        wanted = task.voice, task.or_default
        if not (fetching := self._fetching.get(wanted)):
            fetching = asyncio.create_task(asyncio.to_thread(network.fetch, *wanted))
            fetching.add_done_callback(lambda _: self._fetching.pop(wanted))
            self._fetching[wanted] = fetching
        await asyncio.wait([fetching], timeout=_DOWNLOAD_S)
        while not fetching.done():  # A download is no hang, and must not hold up other voices.
            self._place.runtime.pulse.set()
            self.concurrency += 1
            try:
                await asyncio.wait([fetching], timeout=_DOWNLOAD_S)
            finally:
                self.concurrency -= 1
        return fetching.result()

    async def _from_tokens(self, network: TokenVocoder, batch: Sequence[Claim]) -> list[Outcome]:
        outcomes: list[Outcome] = [TaskFailedError("Cancelled.")] * len(batch)
        hops: dict[int, tuple[VocodeTask, Tensors]] = {}
        for at, claim in enumerate(batch):
            if not claim.wanted:  # Its voice may have gone too.
                continue
            task = _TASK.validate_json(claim.payload)
            given = await self._place.store.get(*task.reads)
            if isinstance(task, VocodeTask):
                hops[at] = task, given
            else:
                voice = await self._compute(claim, partial(network.enrol, given))
                await self._place.store.put(task.voice, voice)
                outcomes[at] = Encoded()

        def voice_those_wanted() -> None:
            wanted = [at for at in hops if batch[at].wanted]
            for at, sound in zip(wanted, network.hops([hops[at] for at in wanted]), strict=True):
                outcomes[at] = sound

        if hops:
            await self._place.runtime.compute(watched(voice_those_wanted))
        return outcomes

    async def _compute(self, claim: Claim, work: Callable[[], T], at_once: bool = False) -> T:
        def if_still_wanted() -> T:
            if not claim.wanted:
                raise TaskFailedError("Cancelled.")
            return work()

        return await self._place.runtime.compute(watched(if_still_wanted), at_once)
