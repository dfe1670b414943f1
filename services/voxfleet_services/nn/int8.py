"""Linear layers in 8 bits, for processors without bfloat16."""

import warnings

import torch
from torch import Tensor, nn

# AVX2 adds pairs of products in 16 bits, so one factor must lose a bit. The weights miss it less.
_LARGEST_WEIGHT = 63
# Attention's projections hold a third of the weights but would double the error.
_QUANTIZED = ("fc1", "fc2")


class Int8Linear(nn.Module):
    """Weights are scaled per output, and activations per position.

    PyTorch's own dynamic layer gives all positions one scale. A few of Whisper's are far larger
    than the rest, which then round to almost nothing.
    """

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        weight = linear.weight.detach().float()
        scales = weight.abs().amax(dim=1).clamp(min=1e-12).double() / _LARGEST_WEIGHT
        zero_points = torch.zeros_like(scales, dtype=torch.long)
        with warnings.catch_warnings(action="ignore"):  # Deprecated, with no faster successor.
            quantized = torch.quantize_per_channel(weight, scales, zero_points, 0, torch.qint8)
        self._packed = torch.ops.quantized.linear_prepack(quantized, None)
        self._bias = torch.zeros(len(weight)) if linear.bias is None else linear.bias.detach()

    def forward(self, x: Tensor) -> Tensor:
        scale = torch.maximum(x.amax(-1, keepdim=True), -x.amin(-1, keepdim=True)).clamp_(min=1e-12)
        product = torch.ops.quantized.linear_dynamic(
            x * scale.reciprocal(), self._packed, reduce_range=False
        )
        return torch.addcmul(self._bias, product, scale, out=product)


def quantize_feed_forward(network: nn.Module) -> None:
    for parent in list(network.modules()):
        for name, child in list(parent.named_children()):
            if name in _QUANTIZED and isinstance(child, nn.Linear):
                setattr(parent, name, Int8Linear(child))
