"""The protocol that both runtimes of the decoder implement, and the weights that they load."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.whisper.config import WhisperConfig
from voxfleet_services.nn.config import POSITIONS_PER_SECOND

if TYPE_CHECKING:
    from torch import Tensor

States = NDArray[np.float32]
Indices = NDArray[np.int64]
W = TypeVar("W")

_WEIGHT_PREFIX = "model.decoder."


@dataclass(frozen=True)
class DecodingResult:
    tokens: list[int]
    avg_logprob: float
    no_speech_prob: float


class Decoder(Protocol[W]):
    """`W` is the runtime's form of encoder states. A `prefix` is a prompt less its last token."""

    variant: str

    def load_states(self, states: States, repeats: Indices) -> W: ...

    def detect_language(self, window: W, positions: Indices | None = None) -> dict[str, float]:
        """The probability of each language, from the whole window or from some of it."""

    def generate(
        self,
        windows: Sequence[W],
        prompts: Sequence[list[int]],
        max_tokens: int,
        temperature: float,
    ) -> list[DecodingResult]:
        """All prompts must have the same length."""

    def align(self, window: W, prefix: list[int], tokens: list[int], seconds: float) -> list[float]:
        """When each token starts, and then when the last one ends."""

    def score(self, window: W, prefix: list[int], tokens: list[int]) -> list[float]:
        """Each token's probability, normalised over the text tokens."""


def positions_in(seconds: float) -> int:
    """The number of encoder positions to align with. The median filter needs at least 8."""
    return max(8, round(seconds * POSITIONS_PER_SECOND))


def read_weights(checkpoint: Checkpoint, config: WhisperConfig) -> dict[str, "Tensor"]:
    tensors = checkpoint.tensors(_shapes(config))
    return {name.removeprefix(_WEIGHT_PREFIX): tensor for name, tensor in tensors.items()}


def fuse_linears(
    weights: Mapping[str, "Tensor"], names: Sequence[str]
) -> tuple["Tensor", "Tensor"]:
    """One weight and bias for projections that share an input. A key projection has no bias."""
    import torch

    matrices = [weights[f"{name}.weight"] for name in names]
    no_bias = matrices[0].new_zeros(len(matrices[0]))
    return torch.cat(matrices), torch.cat([weights.get(f"{name}.bias", no_bias) for name in names])


def _shapes(config: WhisperConfig) -> dict[str, tuple[int, ...]]:
    width, hidden = config.d_model, config.decoder_ffn_dim
    modules: dict[str, tuple[int, ...]] = {"layer_norm": (width,)}
    for at in (f"layers.{number}" for number in range(config.decoder_layers)):
        modules |= {f"{at}.fc1": (hidden, width), f"{at}.fc2": (width, hidden)}
        modules[f"{at}.final_layer_norm"] = (width,)
        for attention in (f"{at}.self_attn", f"{at}.encoder_attn"):
            modules[f"{attention}_layer_norm"] = (width,)
            modules |= {f"{attention}.{x}_proj": (width, width) for x in ("q", "k", "v", "out")}
    shapes = {f"{name}.weight": shape for name, shape in modules.items()}
    shapes |= {f"{name}.bias": s[:1] for name, s in modules.items() if not name.endswith("k_proj")}
    shapes["embed_tokens.weight"] = (config.vocab_size, width)
    shapes["embed_positions.weight"] = (config.max_target_positions, width)
    head = {} if config.tie_word_embeddings else {"proj_out.weight": (config.vocab_size, width)}
    return {_WEIGHT_PREFIX + name: shape for name, shape in shapes.items()} | head
