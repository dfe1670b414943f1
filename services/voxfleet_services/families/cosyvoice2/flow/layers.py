"""Layers that the flow's encoder and estimator share. Both keep time before channels."""

from collections import OrderedDict

import torch
import torch.nn.functional as F  # noqa: N812
from torch import Tensor, nn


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
