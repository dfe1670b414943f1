"""The upsampling Conformer encoder, which turns token embeddings into the flow's condition."""

import math

import torch
import torch.nn.functional as F  # noqa: N812
from torch import Tensor, nn

from voxfleet_services.families.cosyvoice2.config import FRAMES_PER_TOKEN, ConformerConfig
from voxfleet_services.families.cosyvoice2.flow.layers import (
    CausalConv1d,
    chunk_causal_mask,
    merge_heads,
    named_sequential,
    split_heads,
)

_BLOCKS_AFTER_UPSAMPLING = 4
_BLOCK_NORM_EPSILON = 1e-12
_POSITION_BASE = 10_000
_QUERY_BLOCK_SIZE = 256
"""No fused kernel computes relative position scores, and all at once would take gigabytes."""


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
        queries, keys, values, positions = (
            split_heads(each, self._heads)
            for each in (
                self.linear_q(x),
                self.linear_k(x),
                self.linear_v(x),
                self.linear_pos(pos_emb),
            )
        )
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
