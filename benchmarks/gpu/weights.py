"""Checkpoints that make up whichever tensors a loader asks for."""

import json
import math
import zlib
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from torch import Tensor

from benchmarks.gpu.sizes import Config
from voxfleet_services.checkpoint import Checkpoint


class RandomCheckpoint(Checkpoint):
    @classmethod
    def of(cls, config: Config, folder: Path) -> Checkpoint:
        (folder / "config.json").write_text(json.dumps(config))
        return cls(folder, "random weights", cache_dir=folder)

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {}

    def tensors(self, shapes: Mapping[str, Sequence[int]]) -> dict[str, Tensor]:
        with ThreadPoolExecutor() as threads:  # PyTorch draws each tensor on one core.
            return dict(zip(shapes, threads.map(_random, shapes, shapes.values()), strict=True))


def _random(name: str, shape: Sequence[int]) -> Tensor:
    """The same at each load, and scaled so that activations neither overflow nor vanish."""
    noise = torch.randn(
        tuple(shape), generator=torch.Generator().manual_seed(zlib.crc32(name.encode()))
    )
    if name.endswith("bias"):
        return 0.02 * noise
    inputs = math.prod(shape[1:])
    is_gain = inputs == 1
    return 0.5 + 0.05 * noise if is_gain else noise.div_(math.sqrt(inputs))
