"""Turns a line into speech tokens on an engine, and tries again when it runs away.

A line that never ends is babble or silence from some point on. What was released cannot be taken
back, so the tokens that are most in doubt are held until the line has ended.
"""

import contextlib
import logging
import random
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass

from prometheus_client import Counter

from voxfleet_services.engines.engine import Engine
from voxfleet_services.llm.speech import Line
from voxfleet_shared.errors import TooLongError
from voxfleet_shared.messages import Finish, Sampling, Token
from voxfleet_shared.speech import SpeechTokens, SpeechTokensTask

log = logging.getLogger(__name__)

_RETRIES = Counter("voxfleet_speech_retries", "Lines begun again after overrunning their budget")
_TRIES = 3
_GROUP_TOKENS = 4


@dataclass(frozen=True)
class Speaker:
    engine: Engine
    context: int
    on_step: Callable[[], None]

    async def speak(self, line: Line, task: SpeechTokensTask) -> AsyncGenerator[SpeechTokens]:
        """The last piece has the ending."""
        budget = self._budget(line)
        trusted = budget // 2 if task.eager else 0
        tokens, released = list(task.released), len(task.released)
        for attempt in range(_TRIES):
            if attempt:
                _RETRIES.inc()
                del tokens[released:]
            sampling = Sampling(seed=_seed(task.seed, attempt))
            ids = [each.id for each in tokens]
            generation = line.generation(sampling, budget - released, ids, task.cache_salt)
            async with contextlib.aclosing(self.engine.generate(generation)) as steps:
                async for made in steps:
                    self.on_step()
                    tokens += made
                    if tokens[-1].id in line.stop_ids:
                        yield _last_piece(line, tokens[:-1], released, cut_off=False)
                        return
                    ready = min(len(tokens), trusted)
                    if ready >= released + _GROUP_TOKENS or released < ready == trusted:
                        yield SpeechTokens(tokens=tuple(tokens[released:ready]))
                        released = ready
        log.warning("a line overran its %d tokens %d times, and is cut off", budget, _TRIES)
        yield _last_piece(line, tokens, released, cut_off=True)

    def _budget(self, line: Line) -> int:
        length = len(line.prompt.ids)
        if length + line.min_tokens >= self.context:
            raise TooLongError(
                f"The prompt takes {length} tokens and its speech over {line.min_tokens}, but the "
                f"model's context holds {self.context}."
            )
        return min(self.context - length, line.max_tokens)


def _seed(first: int, attempt: int) -> int:
    """Not the next number, which may well be the next line's."""
    return random.Random(f"{first} {attempt}").getrandbits(63) if attempt else first


def _last_piece(line: Line, tokens: list[Token], released: int, cut_off: bool) -> SpeechTokens:
    ending = Finish(
        cut_off=cut_off,
        prompt_tokens=len(line.prompt.ids),
        audio_tokens=0,
        output_tokens=len(tokens),
    )
    return SpeechTokens(tokens=tuple(tokens[released:]), ending=ending)
