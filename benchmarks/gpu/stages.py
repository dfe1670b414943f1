"""The stages to measure: how each is loaded, and how a request for it is made and served."""

import asyncio
import contextlib
import json
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from anyio.from_thread import start_blocking_portal
from numpy.typing import NDArray

from benchmarks.gpu import sizes
from benchmarks.gpu.measuring import LoadedStage, Setup, Stage
from benchmarks.gpu.weights import RandomCheckpoint
from voxfleet_services.engines.engine import (
    EmbeddingSpan,
    Engine,
    GenerationRequest,
    LanguageModel,
    TokenPrompt,
)
from voxfleet_services.engines.factory import open_engine
from voxfleet_services.families.cosyvoice2.config import (
    FRAMES_PER_TOKEN,
    MEL_BINS,
    SAMPLES_PER_FRAME,
    TOKENS_PER_SECOND,
    FlowConfig,
    HiftConfig,
)
from voxfleet_services.families.cosyvoice2.flow import FlowInput
from voxfleet_services.families.cosyvoice2.synthesis import flow_dtype, load_flow, load_hift
from voxfleet_services.families.dots import Dots
from voxfleet_services.families.funaudiochat import FunAudioChat
from voxfleet_services.families.moss import Moss
from voxfleet_services.families.parakeet import Parakeet
from voxfleet_services.families.ultravox import Ultravox
from voxfleet_services.families.whisper import Whisper
from voxfleet_services.families.whisper.config import WhisperConfig
from voxfleet_services.families.whisper.decoders.conversion import convert_decoder
from voxfleet_services.families.whisper.decoders.decoder import States
from voxfleet_services.families.whisper.tokenizer import WhisperTokenizer
from voxfleet_services.family import AudioClip, Family
from voxfleet_services.llm.backbone import Backbone
from voxfleet_services.nn.loading import to_device, to_host
from voxfleet_shared.config import EngineConfig
from voxfleet_shared.messages import SAMPLE_RATE, Sampling

_REPLY_TOKENS = 32
_AUDIO_TOKENS_PER_SECOND = 12.5
_CONTEXT = 1024
_CONTROLS = ("endoftext", "startoftranscript", "en", "transcribe", "nospeech", "notimestamps")
# Decoders are compared by logprobs: with random weights, rounding would decide the tokens.
_FORCED = Sampling(temperature=0, logit_bias={7: 100}, logprobs=0)
"""Every reply has the same tokens, so the log probabilities of all its steps can be compared."""


@contextlib.contextmanager
def whisper_decoder(setup: Setup) -> Iterator[LoadedStage]:
    # It imports CTranslate2.
    from voxfleet_services.families.whisper.decoders.ct2 import CTranslate2Decoder

    end, start, language, task, _, untimed = _write_tokenizer(setup.folder)
    endless = setup.config | {"suppress_tokens": [end]}
    checkpoint = RandomCheckpoint.of(endless, setup.folder)
    vocabulary = WhisperTokenizer(checkpoint, WhisperConfig.read(checkpoint))
    decoder = CTranslate2Decoder(convert_decoder(checkpoint), vocabulary, setup.runtime)
    shape = setup.config["max_source_positions"], setup.config["d_model"]

    def make_request(random: np.random.Generator, _seconds: float) -> States:
        return random.standard_normal(shape, np.float32)

    def serve(windows: Sequence[States]) -> list[NDArray[Any]]:
        prompts = [[start, language, task, untimed]] * len(windows)
        written = decoder.generate(windows, prompts, _REPLY_TOKENS, temperature=0)
        return [np.array([each.avg_logprob]) for each in written]

    yield LoadedStage(f"CTranslate2, {decoder.variant}", make_request, serve)


@contextlib.contextmanager
def language_decoder(fast_engine: str, setup: Setup) -> Iterator[LoadedStage]:
    """The eager path is always the `transformers` engine."""
    config = EngineConfig(engine="transformers" if setup.eager else fast_engine, cache_gb=2)
    checkpoint = RandomCheckpoint.of({"text_config": setup.config}, setup.folder)
    folder = Backbone.nested(checkpoint, "model.", "lm_head.").loadable_folder()
    model = LanguageModel(folder, checkpoint.source, _CONTEXT)

    def make_request(random: np.random.Generator, seconds: float) -> GenerationRequest:
        tokens = int(seconds * _AUDIO_TOKENS_PER_SECOND)
        audio = random.standard_normal((tokens, setup.config["hidden_size"]), np.float32)
        ids = random.integers(setup.config["vocab_size"], size=tokens + 32).tolist()
        return GenerationRequest(
            TokenPrompt(ids, [EmbeddingSpan(16, audio)]), _FORCED, _REPLY_TOKENS
        )

    # An engine has tasks of its own, whose block must be entered and left by one and the same.
    with start_blocking_portal() as portal:
        opening = open_engine(model, config, setup.runtime, setup.folder)
        with portal.wrap_async_context_manager(opening) as engine:
            yield LoadedStage(
                engine.variant, make_request, lambda requests: portal.call(_reply, engine, requests)
            )


async def _reply(engine: Engine, requests: Sequence[GenerationRequest]) -> list[NDArray[Any]]:
    async def logprobs(request: GenerationRequest) -> NDArray[Any]:
        steps = engine.generate(request)
        return np.array([token.logprob async for tokens in steps for token in tokens])

    return await asyncio.gather(*map(logprobs, requests))


def _write_tokenizer(folder: Path) -> list[int]:
    """One that has only the control tokens. Their ids are returned."""
    ids = {f"<|{name}|>": number for number, name in enumerate(_CONTROLS, start=1)}
    (folder / "vocab.json").write_text('{"a": 0}')
    (folder / "merges.txt").write_text("")
    (folder / "added_tokens.json").write_text(json.dumps(ids))
    return list(ids.values())


Arrays = list[NDArray[Any]]


@contextlib.contextmanager
def flow(setup: Setup) -> Iterator[LoadedStage]:
    config, runtime = FlowConfig.model_validate(setup.config), setup.runtime
    network = load_flow(config, RandomCheckpoint.of(setup.config, setup.folder), runtime)
    network.capture(runtime, runtime.batch_size or 1)

    def request(random: np.random.Generator, seconds: float) -> Arrays:
        """The first third is the voice's clip."""
        tokens = int(seconds * TOKENS_PER_SECOND)
        return [
            random.integers(config.vocab_size, size=tokens),
            random.standard_normal((tokens // 3 * FRAMES_PER_TOKEN, MEL_BINS), np.float32),
            random.standard_normal(config.spk_embed_dim, np.float32),
        ]

    @torch.inference_mode()
    def serve(requests: Sequence[Arrays]) -> Arrays:
        given = ([to_device(array, runtime.device) for array in each] for each in requests)
        return to_host(network([FlowInput(tokens, mel, speaker) for tokens, mel, speaker in given]))

    yield LoadedStage(flow_dtype(runtime), request, serve)


@contextlib.contextmanager
def hift(setup: Setup) -> Iterator[LoadedStage]:
    """As in a worker, HiFT takes one request at a time."""
    config, runtime = HiftConfig.model_validate(setup.config), setup.runtime
    network = load_hift(config, RandomCheckpoint.of(setup.config, setup.folder), runtime)

    def request(random: np.random.Generator, seconds: float) -> Arrays:
        frames = int(seconds * TOKENS_PER_SECOND) * FRAMES_PER_TOKEN
        shapes = (frames, MEL_BINS), (frames * SAMPLES_PER_FRAME, network.m_source.tones)
        return [random.standard_normal(shape, np.float32) for shape in shapes]

    @torch.inference_mode()
    def serve(requests: Sequence[Arrays]) -> Arrays:
        given = ([to_device(array, runtime.device) for array in each] for each in requests)
        return [to_host([network(mel, network.excite(mel, noise))])[0] for mel, noise in given]

    yield LoadedStage("float32", request, serve)


@contextlib.contextmanager
def tower(family: Family, setup: Setup) -> Iterator[LoadedStage]:
    network = family.load_tower(RandomCheckpoint.of(setup.config, setup.folder), setup.runtime)
    network.warm_up()

    def serve(clips: Sequence[AudioClip]) -> list[NDArray[Any]]:
        return [each.get("states", each.get("embeddings")) for each in network.encode(clips)]

    yield LoadedStage(network.variant, _clip, serve)


def _clip(random: np.random.Generator, seconds: float) -> AudioClip:
    """Noise that swells and fades, so that a row in the wrong place would show."""
    count = int(seconds * SAMPLE_RATE)
    loudness = np.sin(np.linspace(0, random.uniform(2, 20), count)) ** 2
    return AudioClip((0.1 * loudness * random.standard_normal(count)).astype(np.float32))


_on_transformers = partial(language_decoder, "transformers")
_on_vllm = partial(language_decoder, "vllm")

_ALL = (
    Stage("whisper tower", sizes.WHISPER_TURBO, partial(tower, Whisper()), "float16"),
    Stage("parakeet tower", sizes.PARAKEET, partial(tower, Parakeet()), "bfloat16"),
    Stage("moss tower", sizes.MOSS, partial(tower, Moss())),
    Stage("ultravox tower", sizes.ULTRAVOX, partial(tower, Ultravox())),
    Stage("funaudiochat tower", sizes.FUN_AUDIO_CHAT, partial(tower, FunAudioChat())),
    Stage("dots tower", sizes.DOTS, partial(tower, Dots())),
    Stage("whisper decoder", sizes.WHISPER_TURBO, whisper_decoder, needs="ctranslate2"),
    Stage("moss decoder", sizes.MOSS_DECODER, _on_transformers),
    Stage("moss decoder on vLLM", sizes.MOSS_DECODER, _on_vllm, needs="vllm", needs_gpu=True),
    Stage("cosyvoice2 flow", sizes.FLOW, flow),
    Stage("cosyvoice2 flow in bfloat16", sizes.FLOW, flow, "bfloat16"),
    Stage("cosyvoice2 hift", sizes.HIFT, hift),
)
STAGES = {stage.name: stage for stage in _ALL}
