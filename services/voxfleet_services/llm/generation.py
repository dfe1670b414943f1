"""Runs a chat or transcription task on an engine, resuming where earlier attempts stopped."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from voxfleet_services.engines.engine import Engine, GenerationRequest, TokenPrompt
from voxfleet_services.llm.detokenizer import ChatDetokenizer
from voxfleet_services.llm.prompt_builder import PromptBuilder, Rows
from voxfleet_services.llm.transcript import TranscriptReader
from voxfleet_shared.chat import ChatTask
from voxfleet_shared.errors import InvalidRequestError, TooLongError
from voxfleet_shared.messages import Delta, Finish, GenerativeTask, Sampling, Token
from voxfleet_shared.transcription import TranscribeTask

_MAX_FLUSH_INTERVAL_S = 1.0
"""Flush this often even if no client is streaming, so that a worker's death loses little work."""


class OutputParser(Protocol):
    """Turns generated tokens into the deltas of a reply."""

    @property
    def is_done(self) -> bool: ...

    @property
    def has_output(self) -> bool: ...

    def read(self, token: Token) -> None: ...

    def take(self, tokens: Sequence[Token] = (), ending: Finish | None = None) -> Delta: ...


@dataclass(frozen=True)
class GenerationPlan:
    prompt: TokenPrompt
    sampling: Sampling
    max_tokens: int | None
    parser: OutputParser
    eager: bool
    forced_prefix: Sequence[int] = ()
    """Tokens that the output is forced to start with."""


def plan_chat(builder: PromptBuilder, task: ChatTask, clips: Sequence[Rows]) -> GenerationPlan:
    if unknown := [each for each in task.sampling.logit_bias if each >= builder.table_size]:
        raise InvalidRequestError(
            f"logit_bias names token {unknown[0]}, but the model has {builder.table_size}.",
            param="logit_bias",
        )
    prompt = builder.build(task.turns, clips, task.tools, task.thinking)
    with_logprobs = task.sampling.logprobs is not None
    parser = ChatDetokenizer(builder.tokenizer, prompt.ids, task.stop, task.tools, with_logprobs)
    forced_prefix = builder.forced_prefix(task.tools)
    return GenerationPlan(prompt, task.sampling, task.max_tokens, parser, task.eager, forced_prefix)


def plan_transcription(
    builder: PromptBuilder, task: TranscribeTask, clips: Sequence[Rows]
) -> GenerationPlan:
    prompt_format, decoding = builder.prompt_format, task.decoding
    prompt = builder.build(prompt_format.transcription(decoding), clips)
    detokenizer = ChatDetokenizer(
        builder.tokenizer, prompt.ids, with_logprobs=decoding.with_logprobs
    )
    return GenerationPlan(
        prompt,
        Sampling(temperature=decoding.temperature, logprobs=0),
        prompt_format.token_budget(task.seconds),
        TranscriptReader(detokenizer, prompt_format.transcript_parser(task), decoding),
        eager=True,
    )


@dataclass(frozen=True)
class TextGenerator:
    engine: Engine
    context: int
    stop_ids: frozenset[int]
    on_step: Callable[[], None]

    async def generate(self, plan: GenerationPlan, task: GenerativeTask) -> AsyncGenerator[Delta]:
        """Only the last delta has the ending, and the token that ends the output."""
        parser, budget, released = plan.parser, self._budget(plan), task.released
        previous = [*(Token(id=token_id) for token_id in plan.forced_prefix), *released]

        def replay() -> None:
            for token in previous:
                parser.read(token)
            if released:
                parser.take()

        if released:  # Replaying a long output with logprobs takes seconds.
            await asyncio.to_thread(replay)
        else:
            replay()
        count, unsent, sent_at = len(released), list[Token](), time.monotonic()
        ids, salt = [token.id for token in previous], task.cache_salt
        request = GenerationRequest(
            plan.prompt, plan.sampling, budget - count, self.stop_ids, ids, cache_salt=salt
        )
        async with contextlib.aclosing(self.engine.generate(request)) as steps:
            async for tokens in steps:
                self.on_step()
                for token in tokens:
                    count += 1
                    unsent.append(token)
                    if not (stopped := token.id in self.stop_ids):
                        parser.read(token)
                    if (complete := stopped or parser.is_done) or count >= budget:
                        yield parser.take(unsent, _finish(plan, count, cut_off=not complete))
                        return
                is_overdue = time.monotonic() - sent_at > _MAX_FLUSH_INTERVAL_S
                if is_overdue or (plan.eager and parser.has_output):
                    yield parser.take(unsent)
                    unsent, sent_at = [], time.monotonic()
        yield parser.take(unsent, _finish(plan, count, cut_off=True))

    def _budget(self, plan: GenerationPlan) -> int:
        length = len(plan.prompt.ids) + len(plan.forced_prefix)
        if length >= self.context:
            raise TooLongError(
                f"The prompt takes {length} tokens, and the model's context holds {self.context}, "
                "the reply included."
            )
        return min(self.context - length, plan.max_tokens or self.context)


def _finish(plan: GenerationPlan, output_tokens: int, cut_off: bool) -> Finish:
    return Finish(
        cut_off=cut_off,
        prompt_tokens=len(plan.prompt.ids) + len(plan.forced_prefix),
        audio_tokens=sum(len(span.rows) for span in plan.prompt.spans),
        output_tokens=output_tokens,
    )
