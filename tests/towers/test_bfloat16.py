"""The layers for processors that have bfloat16 but not AMX, against PyTorch's own."""

import copy

import pytest
import torch
from torch import nn

from voxfleet_services.nn import cpu_kernels


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


@pytest.mark.parametrize("positions", [1, 37, 1499])
@pytest.mark.parametrize("is_biased", [False, True])
def test_attention_in_blocks_is_attention(positions, is_biased):
    q, k, v = noise(3, 2, positions, 3, 16).transpose(2, 3)
    bias = noise(2, 1, 1, positions) if is_biased else None
    if is_biased:
        bias[1, ..., 1 + positions // 2 :] = -torch.inf
    expected = nn.functional.scaled_dot_product_attention(q, k, v, bias)
    torch.testing.assert_close(cpu_kernels.attend_in_blocks(q, k, v, bias), expected)


@pytest.mark.skipif(
    not cpu_kernels.prefers_onednn(noise(1).bfloat16()), reason="not that kind of processor"
)
@pytest.mark.parametrize("shape", [(1, 1, 48), (1, 1500, 48), (3, 7, 48)])
def test_packed_layers_give_what_they_replace(shape):
    torch.manual_seed(0)
    plain = nn.Sequential(nn.Linear(48, 100), nn.Sequential(nn.Linear(100, 20, bias=False)))
    packed = copy.deepcopy(plain.bfloat16().requires_grad_(False))
    cpu_kernels.replace_linears(packed, cpu_kernels.PackedLinear)
    assert not any(isinstance(each, nn.Linear) for each in packed.modules())
    x = noise(*shape).bfloat16()
    torch.testing.assert_close(packed(x), plain(x))
