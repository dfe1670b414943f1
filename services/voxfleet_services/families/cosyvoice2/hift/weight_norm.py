"""Weights that are stored as a length and a direction, and multiplied once when loaded.

torch's own parametrization has the same names, but takes seconds to set up on the meta device.
"""

import torch
from torch import nn


def unfolded(convolution: nn.Conv1d | nn.ConvTranspose1d) -> nn.Module:
    """With places for the two stored tensors, and no weight until it is folded."""
    direction = convolution.weight
    length = torch.empty(len(direction), 1, 1)
    del convolution.weight
    stored = nn.ParameterDict({"original0": length, "original1": direction})
    convolution.parametrizations = nn.ModuleDict({"weight": stored})
    return convolution


def fold(network: nn.Module) -> None:
    for module in [each for each in network.modules() if hasattr(each, "parametrizations")]:
        length, direction = module.get_submodule("parametrizations").parameters()
        # A float32 norm differs among processors, and its error in the pitch adds up in the phase.
        norm = direction.double().norm(dim=(1, 2), keepdim=True)
        module.weight = nn.Parameter((length / norm * direction).float(), requires_grad=False)
        del module.parametrizations
