"""What the flow's encoder and estimator share. Both keep time before channels."""

from collections import OrderedDict

import torch
import torch.nn.functional as F  # noqa: N812
from torch import Tensor, nn


class Convolution(nn.Conv1d):
    """Sees `ahead` later positions and otherwise only the past, with zeros beyond either end."""

    def __init__(self, inputs: int, outputs: int, kernel: int, ahead: int = 0) -> None:
        super().__init__(inputs, outputs, kernel)
        self._margins = (kernel - 1 - ahead, ahead)

    def forward(self, x: Tensor) -> Tensor:
        """[..., positions, inputs] -> [..., positions, outputs]"""
        return super().forward(F.pad(x.mT, self._margins)).mT


def named(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


def hide_later_chunks(x: Tensor, chunk: int) -> Tensor:
    """[..., positions, width] -> a score bias that ends each one's view with its own chunk."""
    chunks = torch.arange(x.shape[-2], device=x.device) // chunk
    hidden = chunks > chunks[:, None]
    return torch.zeros_like(hidden, dtype=x.dtype).masked_fill_(hidden, -torch.inf)


def split_heads(x: Tensor, heads: int) -> Tensor:
    """[batch, positions, width] -> [batch, heads, positions, width / heads]"""
    return x.view(*x.shape[:2], heads, -1).transpose(1, 2)


def join_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)
