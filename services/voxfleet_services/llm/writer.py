"""Runs a job on an engine, from wherever earlier attempts left off."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass

from voxfleet_services.engines.engine import Engine, Generation
from voxfleet_services.llm.jobs import Job
from voxfleet_shared.errors import TooLongError
from voxfleet_shared.messages import Delta, Finish, GenerativeTask, Token

_LONGEST_HOLD_S = 1.0
"""Even with nobody reading along, a worker's death should cost no more work than this."""


@dataclass(frozen=True)
class Writer:
    engine: Engine
    context: int
    stop_ids: frozenset[int]
    on_step: Callable[[], None]

    async def write(self, job: Job, task: GenerativeTask) -> AsyncGenerator[Delta]:
        """The last piece has the ending. A token that ends the reply is in no earlier one."""
        reader, budget, released = job.reader, self._budget(job), task.released
        before = [*(Token(id=number) for number in job.opening), *released]

        def catch_up() -> None:
            for token in before:
                reader.read(token)
            if released:
                reader.take()

        if released:  # A long reply with logprobs takes seconds to read again.
            await asyncio.to_thread(catch_up)
        else:
            catch_up()
        made, unsent, sent_at = len(released), list[Token](), time.monotonic()
        ids = [token.id for token in before]
        generation = Generation(
            job.prompt, job.sampling, budget - made, self.stop_ids, ids, cache_salt=task.cache_salt
        )
        async with contextlib.aclosing(self.engine.generate(generation)) as steps:
            async for tokens in steps:
                self.on_step()
                for token in tokens:
                    made += 1
                    unsent.append(token)
                    if not (stopped := token.id in self.stop_ids):
                        reader.read(token)
                    if (complete := stopped or reader.is_done) or made >= budget:
                        yield reader.take(unsent, _ending(job, made, cut_off=not complete))
                        return
                if (job.eager and reader.has_news) or time.monotonic() - sent_at > _LONGEST_HOLD_S:
                    yield reader.take(unsent)
                    unsent, sent_at = [], time.monotonic()
        yield reader.take(unsent, _ending(job, made, cut_off=True))

    def _budget(self, job: Job) -> int:
        length = len(job.prompt.ids) + len(job.opening)
        if length >= self.context:
            raise TooLongError(
                f"The prompt takes {length} tokens, and the model's context holds {self.context}, "
                "the reply included."
            )
        return min(self.context - length, job.max_tokens or self.context)


def _ending(job: Job, made: int, cut_off: bool) -> Finish:
    return Finish(
        cut_off=cut_off,
        prompt_tokens=len(job.prompt.ids) + len(job.opening),
        audio_tokens=sum(len(span.rows) for span in job.prompt.spans),
        output_tokens=made,
    )
