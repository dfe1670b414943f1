"""The speech-tokens role: turns a text chunk and a voice into speech tokens.

Output that never stops is babble or silence from some point on, and is retried. Released tokens
cannot be taken back, so the later and more doubtful ones are held until the model has stopped.
"""

import asyncio
import contextlib
import logging
import random
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from dataclasses import dataclass
from typing import cast

from prometheus_client import Counter

from voxfleet_services.engines.engine import Engine
from voxfleet_services.engines.factory import open_engine
from voxfleet_services.llm.family import SpeechPrompt, SpeechTokenFamily, SpeechTokenModel
from voxfleet_services.roles.handler import Handler, StreamingHandler, WorkerContext
from voxfleet_services.runtime.watchdog import with_watchdog
from voxfleet_shared.bus.consumer import Claim
from voxfleet_shared.errors import TooLongError
from voxfleet_shared.messages import Delta, Finish, Sampling, Token
from voxfleet_shared.speech import SpeechTokens, SpeechTokensTask

log = logging.getLogger(__name__)

_RETRIES = Counter("voxfleet_speech_retries", "Text chunks retried after exceeding their budget")
_MAX_ATTEMPTS = 3
_MIN_DELTA_TOKENS = 4
DEFAULT_CONTEXT = 4096


@dataclass(frozen=True)
class SpeechTokenGenerator:
    engine: Engine
    context: int
    on_step: Callable[[], None]

    async def generate(
        self, speech: SpeechPrompt, task: SpeechTokensTask
    ) -> AsyncGenerator[SpeechTokens]:
        """Only the last delta has the ending."""
        budget = self._budget(speech)
        releasable = budget // 2 if task.eager else 0
        tokens, released = list(task.released), len(task.released)
        for attempt in range(_MAX_ATTEMPTS):
            if attempt:
                _RETRIES.inc()
                del tokens[released:]
            sampling = Sampling(seed=_attempt_seed(task.seed, attempt))
            ids = [each.id for each in tokens]
            request = speech.request(sampling, budget - released, ids, task.cache_salt)
            async with contextlib.aclosing(self.engine.generate(request)) as steps:
                async for new_tokens in steps:
                    self.on_step()
                    tokens += new_tokens
                    if tokens[-1].id in speech.stop_ids:
                        yield _last_delta(speech, tokens[:-1], released, cut_off=False)
                        return
                    ready = min(len(tokens), releasable)
                    if ready >= released + _MIN_DELTA_TOKENS or released < ready == releasable:
                        yield SpeechTokens(tokens=tuple(tokens[released:ready]))
                        released = ready
        log.warning(
            "a text chunk is cut off: it exceeded %d tokens %d times", budget, _MAX_ATTEMPTS
        )
        yield _last_delta(speech, tokens, released, cut_off=True)

    def _budget(self, speech: SpeechPrompt) -> int:
        length = len(speech.prompt.ids)
        if length + speech.min_tokens >= self.context:
            raise TooLongError(
                f"The prompt takes {length} tokens and its speech over {speech.min_tokens}, but "
                f"the model's context holds {self.context}."
            )
        return min(self.context - length, speech.max_tokens)


def _attempt_seed(seed: int, attempt: int) -> int:
    """A retry cannot use the next integer, which may be the next text chunk's seed."""
    return random.Random(f"{seed} {attempt}").getrandbits(63) if attempt else seed


def _last_delta(
    speech: SpeechPrompt, tokens: list[Token], released: int, cut_off: bool
) -> SpeechTokens:
    ending = Finish(
        cut_off=cut_off,
        prompt_tokens=len(speech.prompt.ids),
        audio_tokens=0,
        output_tokens=len(tokens),
    )
    return SpeechTokens(tokens=tuple(tokens[released:]), ending=ending)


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
