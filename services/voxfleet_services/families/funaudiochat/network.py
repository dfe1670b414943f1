"""Fun-Audio-Chat's tower, with the published tensor names."""

import math

import torch
from torch import Tensor, nn

from voxfleet_services.families.funaudiochat.config import POSITIONS_PER_ROW, AudioConfig
from voxfleet_services.nn.whisper_blocks import EncoderShape, WhisperBlocks

_LONGEST_PERIOD = 10_000


class ContinuousEncoder(WhisperBlocks):
    def __init__(self, config: AudioConfig) -> None:
        super().__init__(EncoderShape.of(config))
        self.ln_post = nn.LayerNorm(config.d_model)
        self.proj = nn.Linear(config.d_model, config.output_dim)

    def pool(self, states: Tensor) -> Tensor:
        """[positions, width] -> [positions // 2, the decoder's width]"""
        pairs = states.unfold(0, POSITIONS_PER_ROW, POSITIONS_PER_ROW)
        rows: Tensor = self.proj(self.ln_post(pairs.mean(dim=-1)))
        return rows


class Matching(nn.Module):
    """Maps rows to the decoder's input. The mode `add` also has a place for speech codes."""

    def __init__(self, config: AudioConfig) -> None:
        super().__init__()
        width = config.output_dim
        self.continual_output_matching = nn.Linear(width, width, bias=False)
        self._pad_code = config.pad_token_id if config.continuous_features_mode == "add" else None
        if self._pad_code is not None:
            self.embed_tokens = nn.Embedding(config.codebook_size, width)
            self.output_matching = nn.Linear(width, width, bias=False)

    def forward(self, rows: Tensor) -> Tensor:
        matched: Tensor = self.continual_output_matching(rows)
        if self._pad_code is not None:
            matched += self.output_matching(self.embed_tokens.weight[self._pad_code])
        return matched


def sinusoids(positions: int, width: int) -> Tensor:
    """[positions, width]: all the sines, then all the cosines."""
    half = width // 2
    rates = torch.exp(-math.log(_LONGEST_PERIOD) / (half - 1) * torch.arange(half))
    angles = torch.arange(positions)[:, None] * rates
    return torch.cat([angles.sin(), angles.cos()], dim=1)
