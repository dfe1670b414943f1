"""The flow's two networks: a Conformer encoder and a velocity estimator.

Modules have the published names, and keep time before channels.
"""

import math
from collections import OrderedDict
from typing import cast

import torch
import torch.nn.functional as F  # noqa: N812
from torch import Tensor, nn

from voxfleet_services.families.cosyvoice2.config import (
    FRAMES_PER_TOKEN,
    ConformerConfig,
    EstimatorConfig,
)

_BLOCKS_AFTER_UPSAMPLING = 4
_BLOCK_NORM_EPSILON = 1e-12
_POSITION_BASE = 10_000
_QUERY_BLOCK_SIZE = 256
"""No fused kernel computes relative position scores, and all at once would take gigabytes."""
_EXPANSION = 4
"""How much wider than the channels the time vector and the feed-forward layers are."""
_TIME_SCALE = 1000
_TIME_BASE = 10_000


class CausalConv1d(nn.Conv1d):
    """A causal convolution with `ahead` positions of lookahead, zero-padded at both ends."""

    def __init__(self, inputs: int, outputs: int, kernel: int, ahead: int = 0) -> None:
        super().__init__(inputs, outputs, kernel)
        self._padding = (kernel - 1 - ahead, ahead)

    def forward(self, x: Tensor) -> Tensor:
        """[..., positions, inputs] -> [..., positions, outputs]"""
        return super().forward(F.pad(x.mT, self._padding)).mT


def named_sequential(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


def chunk_causal_mask(x: Tensor, chunk: int) -> Tensor:
    """[..., positions, width] -> a score bias that masks all chunks after a query's own."""
    chunks = torch.arange(x.shape[-2], device=x.device) // chunk
    is_later = chunks > chunks[:, None]
    return torch.zeros_like(is_later, dtype=x.dtype).masked_fill_(is_later, -torch.inf)


def split_heads(x: Tensor, heads: int) -> Tensor:
    """[batch, positions, width] -> [batch, heads, positions, width / heads]"""
    return x.view(*x.shape[:2], heads, -1).transpose(1, 2)


def merge_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


class RelativeAttention(nn.Module):
    """Transformer-XL's attention: each score is a content term plus a relative position term."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.linear_q = nn.Linear(width, width)
        self.linear_k = nn.Linear(width, width)
        self.linear_v = nn.Linear(width, width)
        self.linear_pos = nn.Linear(width, width, bias=False)
        self.linear_out = nn.Linear(width, width)
        self.pos_bias_u = nn.Parameter(torch.empty(heads, width // heads))
        self.pos_bias_v = nn.Parameter(torch.empty(heads, width // heads))
        self._heads = heads

    def forward(self, x: Tensor, pos_emb: Tensor, score_bias: Tensor | None) -> Tensor:
        projected = self.linear_q(x), self.linear_k(x), self.linear_v(x), self.linear_pos(pos_emb)
        queries, keys, values, positions = (split_heads(each, self._heads) for each in projected)
        content_queries = queries + self.pos_bias_u[:, None]
        position_queries = (queries + self.pos_bias_v[:, None]) / math.sqrt(queries.shape[-1])
        attended = []
        for start in range(0, x.shape[1], _QUERY_BLOCK_SIZE):
            rows = slice(start, start + _QUERY_BLOCK_SIZE)
            bias = _position_scores(position_queries[:, :, rows], positions, start)
            if score_bias is not None:
                bias += score_bias[rows]
            attended.append(
                F.scaled_dot_product_attention(content_queries[:, :, rows], keys, values, bias)
            )
        output: Tensor = self.linear_out(merge_heads(torch.cat(attended, dim=2)))
        return output


class ConformerBlock(nn.Module):
    def __init__(self, config: ConformerConfig) -> None:
        super().__init__()
        width, hidden = config.output_size, config.linear_units
        self.norm_mha = nn.LayerNorm(width, _BLOCK_NORM_EPSILON)
        self.self_attn = RelativeAttention(width, config.attention_heads)
        self.norm_ff = nn.LayerNorm(width, _BLOCK_NORM_EPSILON)
        self.feed_forward = named_sequential(
            w_1=nn.Linear(width, hidden), act=nn.SiLU(), w_2=nn.Linear(hidden, width)
        )

    def forward(self, x: Tensor, pos_emb: Tensor, score_bias: Tensor | None) -> Tensor:
        x = x + self.self_attn(self.norm_mha(x), pos_emb, score_bias)
        update: Tensor = self.feed_forward(self.norm_ff(x))
        return update.add_(x)


class ConformerStack(nn.ModuleList):
    def __init__(self, config: ConformerConfig, count: int, chunk: int) -> None:
        super().__init__(ConformerBlock(config) for _ in range(count))
        self._chunk = chunk

    def forward(self, x: Tensor, chunked: bool) -> Tensor:
        pos_emb = _relative_positions(x)
        score_bias = chunk_causal_mask(x, self._chunk) if chunked else None
        for block in self:
            x = block(x, pos_emb, score_bias)
        return x


class InputProjection(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.out = nn.Sequential(nn.Linear(inputs, width), nn.LayerNorm(width))
        self._gain = math.sqrt(width)

    def forward(self, x: Tensor) -> Tensor:
        embedded: Tensor = self.out(x)
        return embedded * self._gain


class UpsampleConformerEncoder(nn.Module):
    """Turns token embeddings into the flow's condition."""

    def __init__(self, config: ConformerConfig, lookahead: int) -> None:
        super().__init__()
        width, chunk = config.output_size, config.static_chunk_size
        self.embed = InputProjection(config.input_size, width)
        self.pre_lookahead_layer = named_sequential(
            conv1=CausalConv1d(width, width, 1 + lookahead, ahead=lookahead),
            act=nn.LeakyReLU(),
            conv2=CausalConv1d(width, width, 3),
        )
        self.encoders = ConformerStack(config, config.num_blocks, chunk)
        self.up_layer = named_sequential(conv=CausalConv1d(width, width, 5))
        self.up_embed = InputProjection(width, width)
        self.up_encoders = ConformerStack(
            config, _BLOCKS_AFTER_UPSAMPLING, chunk * FRAMES_PER_TOKEN
        )
        self.after_norm = nn.LayerNorm(width)

    def forward(self, x: Tensor, lookahead: int, chunked: bool) -> Tensor:
        """[batch, tokens, inputs] -> [batch, frames, width]

        The last `lookahead` tokens inform those before them, and get no frames of their own.
        """
        x = self.embed(x)
        x = x + self.pre_lookahead_layer(x)
        x = self.encoders(x[:, : x.shape[1] - lookahead], chunked)
        x = self.up_layer(x.repeat_interleave(FRAMES_PER_TOKEN, dim=1))
        x = self.up_encoders(self.up_embed(x), chunked)
        frames: Tensor = self.after_norm(x)
        return frames


def _relative_positions(x: Tensor) -> Tensor:
    """Sinusoids of a query's index minus a key's, largest first: [1, 2 * positions - 1, width]"""
    _, positions, width = x.shape
    rates = _POSITION_BASE ** -(torch.arange(0, width, 2, device=x.device) / width)
    # In float32, because bfloat16 cannot count past 256.
    angles = torch.arange(positions - 1, -positions, -1, device=x.device)[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], dim=-1).view(1, -1, width).to(x.dtype)


def _position_scores(queries: Tensor, positions: Tensor, start: int) -> Tensor:
    """[batch, heads, queries, keys], for consecutive queries from the position `start` on."""
    count, keys = queries.shape[2], (positions.shape[2] + 1) // 2
    in_range = positions[:, :, keys - start - count : 2 * keys - 1 - start]
    by_distance = queries @ in_range.mT
    # The last query finds its keys in the first columns, and each earlier one a column later.
    shifts = torch.arange(count - 1, -1, -1, device=queries.device)
    columns = shifts[:, None] + torch.arange(keys, device=queries.device)
    return by_distance.gather(-1, columns.expand(*queries.shape[:2], -1, -1))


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
    """A down or up block has a third module: a convolution, where a U-Net would resample."""

    def __init__(self, config: EstimatorConfig, inputs: int, resamples: bool = False) -> None:
        transformers = nn.ModuleList(TransformerBlock(config) for _ in range(config.n_blocks))
        super().__init__([ResnetBlock(inputs, config.width), transformers])
        if resamples:
            self.append(CausalConv1d(config.width, config.width, 3))

    def forward(self, x: Tensor, time: Tensor, score_bias: Tensor | None) -> Tensor:
        residual, transformers, *_ = self
        output: Tensor = residual(x, time)
        for block in transformers.children():
            output = block(output, score_bias)
        return output


class Estimator(nn.Module):
    """The velocity estimator: a U-Net in layout, at a single resolution."""

    def __init__(self, config: EstimatorConfig) -> None:
        super().__init__()
        inputs, width, time_width = config.in_channels, config.width, _EXPANSION * config.width
        self.time_mlp = named_sequential(
            linear_1=nn.Linear(inputs, time_width),
            act=nn.SiLU(),
            linear_2=nn.Linear(time_width, time_width),
        )
        self.down_blocks = nn.ModuleList([UNetBlock(config, inputs, resamples=True)])
        self.mid_blocks = nn.ModuleList(
            UNetBlock(config, width) for _ in range(config.num_mid_blocks)
        )
        self.up_blocks = nn.ModuleList([UNetBlock(config, 2 * width, resamples=True)])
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
        down, up = (cast(UNetBlock, each[0]) for each in (self.down_blocks, self.up_blocks))
        skip = down(x, time, score_bias)
        x = down[-1](skip)
        for block in self.mid_blocks:
            x = block(x, time, score_bias)
        x = up[-1](up(torch.cat([x, skip], dim=-1), time, score_bias))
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
