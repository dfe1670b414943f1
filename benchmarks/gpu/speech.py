"""CosyVoice2's flow and HiFT. As in a worker, the flow takes a batch and HiFT one request."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from benchmarks.gpu.stage import Loaded, Setup
from benchmarks.gpu.weights import RandomCheckpoint
from voxfleet_services.families.cosyvoice2.config import (
    FRAMES_PER_TOKEN,
    MEL_BINS,
    SAMPLES_PER_FRAME,
    TOKENS_PER_SECOND,
    FlowConfig,
    HiftConfig,
)
from voxfleet_services.families.cosyvoice2.flow.network import FlowInput
from voxfleet_services.families.cosyvoice2.loading import flow_dtype, load_flow, load_hift
from voxfleet_services.nn.transfers import download, upload

Arrays = list[NDArray[Any]]


@contextlib.contextmanager
def flow(setup: Setup) -> Iterator[Loaded]:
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
        given = ([upload(array, runtime.device) for array in each] for each in requests)
        return download(
            network([FlowInput(tokens, mel, speaker) for tokens, mel, speaker in given])
        )

    yield Loaded(flow_dtype(runtime), request, serve)


@contextlib.contextmanager
def hift(setup: Setup) -> Iterator[Loaded]:
    config, runtime = HiftConfig.model_validate(setup.config), setup.runtime
    network = load_hift(config, RandomCheckpoint.of(setup.config, setup.folder), runtime)

    def request(random: np.random.Generator, seconds: float) -> Arrays:
        frames = int(seconds * TOKENS_PER_SECOND) * FRAMES_PER_TOKEN
        shapes = (frames, MEL_BINS), (frames * SAMPLES_PER_FRAME, network.m_source.tones)
        return [random.standard_normal(shape, np.float32) for shape in shapes]

    @torch.inference_mode()
    def serve(requests: Sequence[Arrays]) -> Arrays:
        given = ([upload(array, runtime.device) for array in each] for each in requests)
        return [download([network(mel, network.excite(mel, noise))])[0] for mel, noise in given]

    yield Loaded("float32", request, serve)
