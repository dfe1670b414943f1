"""Chat throughput: the embedded engine alone and in a crowd, and the fleet against bare vLLM."""

import asyncio
import contextlib
import itertools
import os
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path

import openai

from benchmarks import table
from tests.support.processes import serve
from voxfleet_services.engines.engine import LanguageModel
from voxfleet_services.engines.vllm.launch import Hardware, engine_arguments, engine_environment
from voxfleet_services.llm.prompt_builder import PromptBuilder
from voxfleet_services.llm.prompt_format import PromptFormat
from voxfleet_services.provisioning.sources import locate
from voxfleet_services.runtime import Runtime
from voxfleet_services.runtime.cpu import Cores, tune_process, usable_cores
from voxfleet_shared.chat import Turn
from voxfleet_shared.config import ModelConfig, Settings

CROWD = 8
CROWD_TARGET = 3.0
VLLM_TARGET = 0.9

_TOKENS = 64
_ROUNDS = 3
_CONTEXT = 2048
_TOPICS = [
    "a lighthouse",
    "a dragon",
    "a train",
    "a garden",
    "a storm",
    "a king",
    "a fox",
    "the sea",
]
_NUMBERS = itertools.count(1000)

Chat = Callable[[str, str], Awaitable[int]]
"""Answers a system message and a question, and returns how many tokens that took."""


class _Subject:
    def __init__(self, source: str) -> None:
        self.located = locate(ModelConfig(source=[source]), Settings().cache_dir)
        checkpoint = self.located.checkpoint
        self.prompter = PromptBuilder(checkpoint, PromptFormat(), table_size=2**31)
        # So that every reply is as long.
        self.endless = dict.fromkeys(self.prompter.stop_ids, -100)

    @contextlib.contextmanager
    def fleet(self, **settings: object) -> Iterator[Chat]:
        model = {"source": self.located.checkpoint.source, "context": _CONTEXT, "device": "cpu"}
        with (
            tempfile.TemporaryDirectory() as folder,
            serve(Path(folder), {"models": {"chat": model | settings}}, seconds=600) as fleet,
        ):
            client = openai.AsyncOpenAI(base_url=f"{fleet.url}/v1", api_key="unused")

            async def chat(system: str, question: str) -> int:
                stream = await client.chat.completions.create(
                    model="chat",
                    messages=[
                        {"role": "system", "content": system},
                        {"role": "user", "content": question},
                    ],
                    temperature=0,
                    max_tokens=_TOKENS,
                    logit_bias=self.endless,
                    stream=True,
                    stream_options={"include_usage": True},
                )
                return [chunk async for chunk in stream][-1].usage.completion_tokens

            yield chat

    @contextlib.contextmanager
    def bare_vllm(self, threads: int) -> Iterator[Chat]:
        """The engine with the fleet's arguments, called in this process."""
        tune_process()
        model = LanguageModel(self.located.checkpoint.folder, "", _CONTEXT)
        runtime = Runtime(cores=Cores(threads))
        arguments = engine_arguments(model, self.located.config, runtime, Hardware.of(runtime))
        os.environ.update(engine_environment(arguments, runtime, os.environ))
        from vllm import AsyncEngineArgs, SamplingParams
        from vllm.sampling_params import RequestOutputKind
        from vllm.v1.engine.async_llm import AsyncLLM

        engine = AsyncLLM.from_engine_args(AsyncEngineArgs(**arguments))

        async def chat(system: str, question: str) -> int:
            turns = [Turn(role="system", parts=(system,)), Turn(role="user", parts=(question,))]
            sampling = SamplingParams(
                temperature=0,
                max_tokens=_TOKENS,
                logit_bias=self.endless,
                detokenize=False,
                output_kind=RequestOutputKind.DELTA,
            )
            prompt = {"prompt_token_ids": self.prompter.build(turns).ids}
            outputs = engine.generate(prompt, sampling, system)
            return sum([len(output.outputs[0].token_ids) async for output in outputs])

        try:
            yield chat
        finally:
            engine.shutdown()


async def _rates(*systems: tuple[Chat, int]) -> list[float]:
    """Tokens a second for each way of chatting, so many at once. They take turns."""
    totals = [[0, 0.0] for _ in systems]
    for round_number in range(_ROUNDS + 1):
        for total, (chat, concurrency) in zip(totals, systems, strict=True):
            started = time.perf_counter()
            # Each prompt begins differently, so that no cache helps.
            counts = await asyncio.gather(
                *(
                    chat(f"{next(_NUMBERS)}. You tell stories.", f"Tell me one about {topic}.")
                    for topic in _TOPICS[:concurrency]
                )
            )
            if round_number:  # The first only warms up.
                total[0] += sum(counts)
                total[1] += time.perf_counter() - started
    return [tokens / seconds for tokens, seconds in totals]


def run_embedded(source: str) -> bool:
    table.heading(f"{source} on the transformers engine", "Tokens/s")
    with _Subject(source).fleet(engine="transformers") as chat:
        crowd, alone = asyncio.run(_rates((chat, CROWD), (chat, 1)))
    return table.row(f"{CROWD} chats at once, against one", crowd, alone, CROWD_TARGET)


def run_vllm(source: str) -> bool:
    table.heading(f"{source} on vLLM, against the same engine called directly", "Tokens/s")
    subject, threads = _Subject(source), max(1, usable_cores() - 1)  # As `serve` would choose.
    with subject.fleet(engine="vllm", threads=threads) as ours, subject.bare_vllm(threads) as bare:
        rates = asyncio.run(_rates((ours, CROWD), (bare, CROWD), (ours, 1), (bare, 1)))
    crowd = table.row(f"{CROWD} chats at once", *rates[:2], VLLM_TARGET)
    return table.row("One chat", *rates[2:], VLLM_TARGET) and crowd
