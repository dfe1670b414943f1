"""Attention for chunks that are packed into one row, each over its own sequence's states.

A sequence's keys and values are one tensor, which attention reads where it lies. Without a paged
kernel, batching them would mean gathering and padding every state at every step.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import PreTrainedModel


def new_states(network: PreTrainedModel, tokens: int) -> Tensor:
    """Room for keys and values: [layers, 2, key heads, tokens, head width]."""
    config = network.config
    width = getattr(config, "head_dim", config.hidden_size // config.num_attention_heads)
    shape = (config.num_hidden_layers, 2, config.num_key_value_heads, tokens, width)
    return torch.empty(shape, dtype=network.dtype, device=network.device)


class CacheView:
    """What a chunk reads and writes. It is sliced once, for all the layers."""

    def __init__(self, states: Tensor, start: int, end: int) -> None:
        self.tokens = end - start
        self._fresh = states[..., start:end, :].unbind()
        self._keys = states[:, :1, :, :end].unbind()
        self._values = states[:, 1:, :, :end].unbind()
        self._mask = None
        if self.tokens > 1:
            self._mask = states.new_full((self.tokens, end), -torch.inf).triu_(start + 1)

    def attend(self, layer: int, queries: Tensor, fresh: Tensor, scale: float) -> Tensor:
        """The queries and the result are [tokens, key heads, queries per key, head width]."""
        self._fresh[layer].copy_(fresh)
        keys, values = self._keys[layer], self._values[layer]
        if self._mask is None:
            # A lone token's heads pass for positions, so that each key is read once for them all.
            return scaled_dot_product_attention(queries, keys, values, scale=scale)
        # Here they pass for a batch. With `enable_gqa`, CUDA would hold all the scores at once.
        shape = (queries.shape[2], -1, -1, -1)
        return scaled_dot_product_attention(
            queries.transpose(0, 2),
            keys.expand(shape),
            values.expand(shape),
            self._mask,
            scale=scale,
        ).transpose(0, 2)


def packed_attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    scaling: float,
    cache_views: list[CacheView],
    **_: Any,
) -> tuple[Tensor, None]:
    """For transformers: takes [1, heads, tokens, width] and gives [1, tokens, heads, width]."""
    sizes = [view.tokens for view in cache_views]
    queries = query[0].transpose(0, 1).unflatten(1, (key.shape[1], -1)).split_with_sizes(sizes)
    fresh = torch.cat((key, value)).split_with_sizes(sizes, -2)
    results = [
        view.attend(module.layer_idx, own_queries, own_fresh, scaling)
        for view, own_queries, own_fresh in zip(cache_views, queries, fresh, strict=True)
    ]
    return torch.cat(results).flatten(1, 2)[None], None
