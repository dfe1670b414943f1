"""Faster layers for x86 CPUs: int8 and float16 through FBGEMM, and bfloat16 through oneDNN."""

import itertools
import math
import warnings
from collections.abc import Callable, Container

import torch
import torch.nn.functional as F  # noqa: N812
from torch import Tensor, nn

# AVX2 adds pairs of products in 16 bits, so one factor must lose a bit. Weights suffer less.
_MAX_WEIGHT = 63
_INPUT_SCALE, _INPUT_ZERO_POINT = 1 / 127, 128
# Attention's projections hold a third of the weights but would double the error.
_QUANTIZED_LAYERS = ("fc1", "fc2")
_MIN_INT8_WEIGHTS = 2_000_000
"""In a smaller layer, scaling one row costs as much time as int8 saves."""
_FBGEMM = torch.ops.quantized

_SCORES_PER_BLOCK = 750_000
"""Few enough to stay in the CPU's cache."""
_ONEDNN = torch.ops.mkldnn


def has_int8() -> bool:
    is_built = "fbgemm" in torch.backends.quantized.supported_engines
    return is_built and bool(torch.cpu.get_capabilities().get("avx2"))


class Int8Linear(nn.Module):
    """Weights are scaled per output, and activations per position, so none depends on another.

    PyTorch's own dynamic layer gives all positions one scale. A few of Whisper's are far larger
    than the rest, which then round to almost nothing.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        super().__init__()
        weight = weight.detach().float()
        scales = weight.abs().amax(dim=1).clamp(min=1e-12).double() / _MAX_WEIGHT
        zero_points = torch.zeros_like(scales, dtype=torch.long)
        with warnings.catch_warnings(action="ignore"):  # Deprecated, with no faster successor.
            quantized = torch.quantize_per_channel(weight, scales, zero_points, 0, torch.qint8)
        self._packed = _FBGEMM.linear_prepack(quantized, None)
        self._multiply = _FBGEMM.linear_with_input_q_dq_qweight_dq_output_fp32.default
        self._bias = torch.zeros(len(weight)) if bias is None else bias.detach()

    def forward(self, x: Tensor) -> Tensor:
        magnitudes = x.abs()
        scale = magnitudes.amax(-1, keepdim=True).clamp_(min=1e-12)
        product = self._multiply(
            torch.div(x, scale, out=magnitudes), _INPUT_SCALE, _INPUT_ZERO_POINT, self._packed
        )
        return torch.addcmul(self._bias, product, scale, out=product)


def compact_linear(name: str, weight: Tensor, bias: Tensor) -> Callable[[Tensor], Tensor]:
    """A layer that is not int8 is stored in float16, as trained, and computed in float32."""
    if name in _QUANTIZED_LAYERS and weight.numel() >= _MIN_INT8_WEIGHTS:
        return Int8Linear(weight, bias).forward
    packed = _FBGEMM.linear_prepack_fp16(weight, bias)
    multiply = _FBGEMM.linear_dynamic_fp16.default
    return lambda x: multiply(x, packed)


def quantize_feed_forward(network: nn.Module) -> None:
    replace_linears(network, lambda it: Int8Linear(it.weight, it.bias), only=_QUANTIZED_LAYERS)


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
    """Each is [batch, heads, positions, size], and `score_bias` is [batch, 1, 1, positions]."""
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


def replace_linears(
    network: nn.Module, make: Callable[[nn.Linear], nn.Module], only: Container[str] | None = None
) -> None:
    """`only` holds the names that the layers have in their parents."""
    for parent in list(network.modules()):
        for name, child in list(parent.named_children()):
            if isinstance(child, nn.Linear) and (only is None or name in only):
                setattr(parent, name, make(child))
