"""Runs steps for as long as there is work, and hands each token to its reader.

The scheduler and the requests change only on the event loop, between steps. All that others may
do during a step is to add a waiting request, or mark one as over.
"""

import asyncio
import functools
from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING, NoReturn

from prometheus_client import Counter

from voxfleet_services.engines.embedded.request import Request, mark_prompt
from voxfleet_services.engines.embedded.scheduler import Chunk, Scheduler
from voxfleet_services.engines.engine import Generation
from voxfleet_services.runtime import Runtime
from voxfleet_shared.errors import ModelLostError
from voxfleet_shared.messages import Token

if TYPE_CHECKING:
    from voxfleet_services.engines.embedded.runner import Outcome, Runner

_PROMPT_TOKENS = Counter("voxfleet_prompt_tokens", "Prompt tokens read", ["result"])
_CLOSED = "the engine has stopped"


class Stepper:
    def __init__(self, scheduler: Scheduler[Request], runner: "Runner", runtime: Runtime) -> None:
        self.capacity = scheduler.capacity
        self.variant = f"transformers, {runner.precision}"
        self._scheduler = scheduler
        self._runner = runner
        self._runtime = runtime
        self._arrival = asyncio.Event()
        self._closed = False

    async def generate(self, generation: Generation) -> AsyncGenerator[list[Token]]:
        self._runner.check(generation)
        mark = functools.partial(mark_prompt, generation.prompt, generation.cache_salt)
        # An hour of audio is hundreds of megabytes to hash.
        marks = await asyncio.to_thread(mark) if generation.prompt.spans else mark()
        if self._closed:
            raise ModelLostError(_CLOSED)
        request = Request(generation, marks)
        self._scheduler.waiting.append(request)
        self._arrival.set()
        try:
            async for tokens in request.read():
                yield tokens
        finally:
            request.over = True

    async def run(self) -> NoReturn:
        while True:
            await self._arrival.wait()
            while chunks := self._scheduler.plan():
                await self._step(chunks)
            self._arrival.clear()

    def close(self) -> None:
        self._closed = True
        for request in (*self._scheduler.running, *self._scheduler.waiting):
            request.fail(ModelLostError(_CLOSED))

    async def _step(self, chunks: list[Chunk[Request]]) -> None:
        try:
            outcomes = await self._runtime.compute(lambda: self._compute(chunks))
        except Exception as error:
            for chunk in chunks:
                self._scheduler.discard(chunk.sequence)
                chunk.sequence.fail(error)
            return
        for chunk, outcome in zip(chunks, outcomes, strict=True):
            self._scheduler.advance(chunk)
            _count_prompt_tokens(chunk)
            if isinstance(outcome, Token):
                chunk.sequence.add(outcome)
            elif outcome is not None:
                chunk.sequence.fail(outcome)

    def _compute(self, chunks: list[Chunk[Request]]) -> "list[Outcome]":
        self._runtime.between_steps()
        return self._runner.run(chunks)


def _count_prompt_tokens(chunk: Chunk[Request]) -> None:
    start, end = (min(each, chunk.sequence.given) for each in (chunk.start, chunk.end))
    if chunk.first:
        _PROMPT_TOKENS.labels("reused").inc(start)
    if end > start:
        _PROMPT_TOKENS.labels("computed").inc(end - start)
