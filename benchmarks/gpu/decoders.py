"""The decoders. They give log probabilities: with random weights, rounding picks the words."""

import asyncio
import contextlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from anyio.from_thread import start_blocking_portal
from numpy.typing import NDArray

from benchmarks.gpu.stage import Loaded, Setup
from benchmarks.gpu.weights import RandomCheckpoint
from voxfleet_services.engines.choice import open_engine
from voxfleet_services.engines.engine import Engine, Generation, LanguageModel, Prompt, Span
from voxfleet_services.families.whisper.config import WhisperConfig
from voxfleet_services.families.whisper.decoders.conversion import converted
from voxfleet_services.families.whisper.decoders.decoder import States
from voxfleet_services.families.whisper.vocabulary import Vocabulary
from voxfleet_services.llm.backbone import Backbone
from voxfleet_shared.config import EngineConfig
from voxfleet_shared.messages import Sampling

_REPLY_TOKENS = 32
_AUDIO_TOKENS_PER_SECOND = 12.5
_CONTEXT = 1024
_CONTROLS = ("endoftext", "startoftranscript", "en", "transcribe", "nospeech", "notimestamps")
_FORCED = Sampling(temperature=0, logit_bias={7: 100}, logprobs=0)
"""Every reply has the same tokens, so the log probabilities of all its steps can be compared."""


@contextlib.contextmanager
def whisper_decoder(setup: Setup) -> Iterator[Loaded]:
    # It imports CTranslate2.
    from voxfleet_services.families.whisper.decoders.converted import ConvertedDecoder

    end, start, language, task, _, untimed = _write_tokenizer(setup.folder)
    endless = setup.config | {"suppress_tokens": [end]}
    checkpoint = RandomCheckpoint.of(endless, setup.folder)
    vocabulary = Vocabulary(checkpoint, WhisperConfig.read(checkpoint))
    decoder = ConvertedDecoder(converted(checkpoint), vocabulary, setup.runtime)
    shape = setup.config["max_source_positions"], setup.config["d_model"]

    def request(random: np.random.Generator, _seconds: float) -> States:
        return random.standard_normal(shape, np.float32)

    def serve(windows: Sequence[States]) -> list[NDArray[Any]]:
        prompts = [[start, language, task, untimed]] * len(windows)
        written = decoder.generate(windows, prompts, _REPLY_TOKENS, temperature=0)
        return [np.array([each.avg_logprob]) for each in written]

    yield Loaded(f"CTranslate2, {decoder.variant}", request, serve)


@contextlib.contextmanager
def language_decoder(fast_engine: str, setup: Setup) -> Iterator[Loaded]:
    """The eager path is always the `transformers` engine."""
    config = EngineConfig(engine="transformers" if setup.eager else fast_engine, cache_gb=2)
    checkpoint = RandomCheckpoint.of({"text_config": setup.config}, setup.folder)
    folder = Backbone.nested(checkpoint, "model.", "lm_head.").loadable_folder()
    model = LanguageModel(folder, checkpoint.source, _CONTEXT)

    def request(random: np.random.Generator, seconds: float) -> Generation:
        tokens = int(seconds * _AUDIO_TOKENS_PER_SECOND)
        audio = random.standard_normal((tokens, setup.config["hidden_size"]), np.float32)
        ids = random.integers(setup.config["vocab_size"], size=tokens + 32).tolist()
        return Generation(Prompt(ids, [Span(16, audio)]), _FORCED, _REPLY_TOKENS)

    # An engine has tasks of its own, whose block must be entered and left by one and the same.
    with start_blocking_portal() as portal:
        opening = open_engine(model, config, setup.runtime, setup.folder)
        with portal.wrap_async_context_manager(opening) as engine:
            yield Loaded(engine.variant, request, lambda asked: portal.call(_reply, engine, asked))


async def _reply(engine: Engine, generations: Sequence[Generation]) -> list[NDArray[Any]]:
    async def logprobs(generation: Generation) -> NDArray[Any]:
        steps = engine.generate(generation)
        return np.array([token.logprob async for tokens in steps for token in tokens])

    return await asyncio.gather(*map(logprobs, generations))


def _write_tokenizer(folder: Path) -> list[int]:
    """One that has only the control tokens. Their ids are returned."""
    ids = {f"<|{name}|>": number for number, name in enumerate(_CONTROLS, start=1)}
    (folder / "vocab.json").write_text('{"a": 0}')
    (folder / "merges.txt").write_text("")
    (folder / "added_tokens.json").write_text(json.dumps(ids))
    return list(ids.values())
