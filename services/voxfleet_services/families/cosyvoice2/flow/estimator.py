"""The velocity estimator: a U-Net in layout, at a single resolution."""

from typing import cast

import torch
import torch.nn.functional as F  # noqa: N812
from torch import Tensor, nn

from voxfleet_services.families.cosyvoice2.config import EstimatorConfig
from voxfleet_services.families.cosyvoice2.flow.layers import (
    CausalConv1d,
    merge_heads,
    named_sequential,
    split_heads,
)

_EXPANSION = 4
"""How much wider than the channels the time vector and the feed-forward layers are."""
_TIME_SCALE = 1000
_TIME_BASE = 10_000


class EstimatorAttention(nn.Module):
    def __init__(self, width: int, heads: int, head_width: int) -> None:
        super().__init__()
        self.to_q = nn.Linear(width, heads * head_width, bias=False)
        self.to_k = nn.Linear(width, heads * head_width, bias=False)
        self.to_v = nn.Linear(width, heads * head_width, bias=False)
        self.to_out = nn.Sequential(nn.Linear(heads * head_width, width))
        self._heads = heads

    def forward(self, x: Tensor, score_bias: Tensor | None) -> Tensor:
        q, k, v = (split_heads(to(x), self._heads) for to in (self.to_q, self.to_k, self.to_v))
        attended = F.scaled_dot_product_attention(q, k, v, score_bias)
        output: Tensor = self.to_out(merge_heads(attended))
        return output


class TransformerBlock(nn.Module):
    def __init__(self, config: EstimatorConfig) -> None:
        super().__init__()
        width, hidden = config.width, _EXPANSION * config.width
        self.norm1 = nn.LayerNorm(width)
        self.attn1 = EstimatorAttention(width, config.num_heads, config.attention_head_dim)
        self.norm3 = nn.LayerNorm(width)
        widen = named_sequential(proj=nn.Linear(width, hidden))
        self.ff = named_sequential(net=nn.Sequential(widen, nn.GELU(), nn.Linear(hidden, width)))

    def forward(self, x: Tensor, score_bias: Tensor | None) -> Tensor:
        x = x + self.attn1(self.norm1(x), score_bias)
        update: Tensor = self.ff(self.norm3(x))
        return update.add_(x)


class ResnetBlock(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.block1 = _convolution_block(inputs, width)
        self.mlp = nn.Sequential(nn.Mish(), nn.Linear(_EXPANSION * width, width))
        self.block2 = _convolution_block(width, width)
        self.res_conv = CausalConv1d(inputs, width, 1)

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        update: Tensor = self.block2(self.block1(x) + self.mlp(time))
        return update.add_(self.res_conv(x))


class UNetBlock(nn.ModuleList):
    def __init__(self, config: EstimatorConfig, inputs: int) -> None:
        transformers = nn.ModuleList(TransformerBlock(config) for _ in range(config.n_blocks))
        super().__init__([ResnetBlock(inputs, config.width), transformers])

    def forward(self, x: Tensor, time: Tensor, score_bias: Tensor | None) -> Tensor:
        residual, transformers, *_ = self
        output: Tensor = residual(x, time)
        for block in transformers.children():
            output = block(output, score_bias)
        return output


class ResamplingBlock(UNetBlock):
    """A down or up block. It has a convolution where a U-Net would change its resolution."""

    def __init__(self, config: EstimatorConfig, inputs: int) -> None:
        super().__init__(config, inputs)
        self.append(CausalConv1d(config.width, config.width, 3))

    def resample(self, x: Tensor) -> Tensor:
        output: Tensor = self[-1](x)
        return output


class Estimator(nn.Module):
    def __init__(self, config: EstimatorConfig) -> None:
        super().__init__()
        inputs, width, time_width = config.in_channels, config.width, _EXPANSION * config.width
        self.time_mlp = named_sequential(
            linear_1=nn.Linear(inputs, time_width),
            act=nn.SiLU(),
            linear_2=nn.Linear(time_width, time_width),
        )
        self.down_blocks = nn.ModuleList([ResamplingBlock(config, inputs)])
        self.mid_blocks = nn.ModuleList(
            UNetBlock(config, width) for _ in range(config.num_mid_blocks)
        )
        self.up_blocks = nn.ModuleList([ResamplingBlock(config, 2 * width)])
        self.final_block = _convolution_block(width, width)
        self.final_proj = CausalConv1d(width, config.out_channels, 1)

    def forward(self, x: Tensor, timestep: Tensor, score_bias: Tensor | None = None) -> Tensor:
        """[batch, frames, the spectrogram and its conditions] -> [batch, frames, bins]

        The batch is every request with its conditions, and then every request without.
        `score_bias` is [requests, frames, frames].
        """
        if score_bias is not None:
            score_bias = score_bias.expand(2, -1, -1, -1).flatten(0, 1)[:, None]
        time = self.time_mlp(timestep)
        down, up = (cast(ResamplingBlock, each[0]) for each in (self.down_blocks, self.up_blocks))
        skip = down(x, time, score_bias)
        x = down.resample(skip)
        for block in self.mid_blocks:
            x = block(x, time, score_bias)
        x = up.resample(up(torch.cat([x, skip], dim=-1), time, score_bias))
        velocity: Tensor = self.final_proj(self.final_block(x))
        return velocity


def _convolution_block(inputs: int, width: int) -> nn.Sequential:
    # The identity keeps the norm at its published index.
    layers = CausalConv1d(inputs, width, 3), nn.Identity(), nn.LayerNorm(width), nn.Mish()
    return named_sequential(block=nn.Sequential(*layers))


def timestep_embedding(t: float, like: Tensor) -> Tensor:
    """The sinusoidal embedding of the timestep, as wide as `like`."""
    rates = _TIME_BASE ** -torch.linspace(0, 1, like.shape[-1] // 2, device=like.device)
    angles = _TIME_SCALE * t * rates
    return torch.cat([angles.sin(), angles.cos()]).to(like.dtype)
