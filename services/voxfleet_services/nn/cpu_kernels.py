"""Layers for CPUs: attention that stays in the cache, and bfloat16 through oneDNN."""

import itertools
import math
from collections.abc import Callable

import torch
import torch.nn.functional as F  # noqa: N812
from torch import Tensor, nn

_SCORES_PER_BLOCK = 750_000
"""Few enough to stay in the CPU's cache."""
_ONEDNN = torch.ops.mkldnn


def attention(q: Tensor, k: Tensor, v: Tensor, score_bias: Tensor | None) -> Tensor:
    """Each is [batch, heads, positions, size], and `score_bias` is [batch, 1, 1, positions]."""
    if torch.compiler.is_exporting() and score_bias is not None:
        return _attend_by_head(q, k, v, score_bias)
    attend = attend_in_blocks if prefers_onednn(q) else F.scaled_dot_product_attention
    return attend(q, k, v, score_bias)


def _attend_by_head(q: Tensor, k: Tensor, v: Tensor, score_bias: Tensor) -> Tensor:
    """For a batch of one. With a bias, ONNX Runtime's own kernel holds every head's scores."""
    bias, scale = score_bias.flatten(), q.shape[-1] ** -0.5
    attended = [
        torch.addmm(bias, queries, keys.T, alpha=scale).softmax(-1) @ values
        for queries, keys, values in zip(q[0], k[0], v[0], strict=True)
    ]
    return torch.stack(attended, 1)[None].transpose(1, 2)


def prefers_onednn(x: Tensor) -> bool:
    """Whether `x` is bfloat16 on an x86 CPU that supports it but lacks AMX, such as AMD's.

    There PyTorch's fused attention is no faster than in float32, while oneDNN's plain matrix
    products are five times as fast.
    """
    if not x.is_cpu or x.dtype != torch.bfloat16:
        return False
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") and not capabilities.get("amx_bf16"))


def attend_in_blocks(q: Tensor, k: Tensor, v: Tensor, score_bias: Tensor | None) -> Tensor:
    batch, heads, positions, size = q.shape
    blocks = math.ceil(positions**2 / _SCORES_PER_BLOCK)
    scaled, attended = q * size**-0.5, q.new_empty(q.shape)
    for row, head in itertools.product(range(batch), range(heads)):
        bias = None if score_bias is None else score_bias[row, 0, 0]
        keys, values = k[row, head].contiguous(), v[row, head].contiguous()
        pairs = zip(scaled[row, head].chunk(blocks), attended[row, head].chunk(blocks), strict=True)
        for queries, result in pairs:
            torch.mm(F.linear(queries, keys, bias).softmax(-1), values, out=result)
    return attended


class PackedLinear(nn.Module):
    """Reorders its weights for oneDNN once, where PyTorch would do so on every call."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self._packed, self._bias = _ONEDNN._reorder_linear_weight(linear.weight), linear.bias

    def forward(self, x: Tensor) -> Tensor:
        product: Tensor = _ONEDNN._linear_pointwise(x, self._packed, self._bias, "none", [], "")
        return product


def replace_linears(network: nn.Module, make: Callable[[nn.Linear], nn.Module]) -> None:
    for parent in list(network.modules()):
        for name, child in list(parent.named_children()):
            if isinstance(child, nn.Linear):
                setattr(parent, name, make(child))
