"""The engine interface over a running AsyncLLM."""

import asyncio
import contextlib
import functools
import itertools
from collections.abc import AsyncGenerator
from typing import Any, NoReturn, TextIO

from vllm.exceptions import VLLMClientError
from vllm.sampling_params import RequestOutputKind, SamplingParams
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.engine.exceptions import EngineDeadError, EngineGenerateError

from voxfleet_services.engines.engine import Generation
from voxfleet_services.engines.vllm.requests import embeddings_of, prompt_of, sampling_of
from voxfleet_services.runtime import Runtime
from voxfleet_services.watchdog import watched
from voxfleet_shared.errors import InvalidRequestError, ModelLostError
from voxfleet_shared.messages import Token


class VllmEngine:
    def __init__(self, llm: AsyncLLM, runtime: Runtime, last_words: TextIO) -> None:
        model = llm.model_config
        precision = str(model.dtype).removeprefix("torch.")
        self.llm = llm
        self.capacity: int = llm.scheduler_config.max_num_seqs
        self.variant = ", ".join(filter(None, ["vllm", precision, model.quantization]))
        self._runtime = runtime
        self._last_words = last_words
        self._vocabulary = model.get_vocab_size()
        self._request_ids = map(str, itertools.count())

    async def generate(self, generation: Generation) -> AsyncGenerator[list[Token]]:
        prompt = await self._prompt(generation)
        try:
            sampling = SamplingParams(
                **sampling_of(generation, self._vocabulary), output_kind=RequestOutputKind.DELTA
            )
            outputs = self.llm.generate(prompt, sampling, next(self._request_ids))
            async with contextlib.aclosing(outputs):  # Closing is what aborts the request.
                async for output in outputs:
                    self._runtime.pulse.set()
                    if tokens := _tokens(output.outputs[0], sampling.logprobs):
                        yield tokens
        except VLLMClientError as error:
            param = getattr(error, "parameter", None)
            raise InvalidRequestError(error.args[0], param=param) from None
        except (EngineDeadError, EngineGenerateError) as error:
            if self.llm.errored:
                raise ModelLostError(self._cause_of_death) from error
            raise

    async def watch(self) -> NoReturn:
        # Only the task that reads the core's output hears of its death. An engine that was made
        # off the event loop would not start that task until its first request.
        self.llm._run_output_handler()
        await asyncio.wait([self.llm.output_handler])
        raise ModelLostError(self._cause_of_death)

    def close(self) -> None:
        self.llm.shutdown(timeout=1)  # Then it is killed. It has nothing to save.
        self._last_words.close()

    @functools.cached_property
    def _cause_of_death(self) -> str:
        reason = "" if self._last_words.closed else self._last_words.read().strip()
        return f"vLLM's core has died: {reason or 'it gave no reason'}"

    async def _prompt(self, generation: Generation) -> dict[str, Any]:
        prompt = prompt_of(generation, self._vocabulary)
        if generation.prompt.spans:
            model = self.llm.model_config
            width = model.get_inputs_embeds_size()
            prompt |= await self._runtime.compute(
                watched(lambda: embeddings_of(generation, width, model.dtype))
            )
        return prompt


def _tokens(output: Any, likeliest: int | None) -> list[Token]:
    if likeliest is None:
        return [Token(id=token) for token in output.token_ids]
    tokens = []
    for token, entries in zip(output.token_ids, output.logprobs or (), strict=True):
        logprobs = {candidate: entry.logprob for candidate, entry in entries.items()}
        ranked = sorted(logprobs.items(), key=lambda pair: pair[1], reverse=True)
        tokens.append(Token(id=token, logprob=logprobs[token], likeliest=tuple(ranked[:likeliest])))
    return tokens
