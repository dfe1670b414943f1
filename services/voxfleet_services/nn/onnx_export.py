"""Exports a PyTorch network to ONNX with int8 weights, for ONNX Runtime's kernels on any CPU.

The result is for `ExportedNetwork`. Export in a process of its own, through `export_once`.
"""

import itertools
import logging
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import onnx_ir as ir
import torch
import torch.nn.functional as F  # noqa: N812
from torch import Tensor, nn

from voxfleet_services.nn.onnx_model import save_packed

_MAX_INT8, _ZERO_POINT = 127, 128
_DOMAIN, _LAYER = "voxfleet", "Layer"

Inputs = Mapping[str, tuple[Tensor, Sequence[int]]]
"""By name, an example of each input and the axes whose length varies. Those must be over 1."""


class Int8Linear(nn.Module):
    """Stands in for a linear layer during export. Its weights have a scale for each output.

    Inputs are quantised as they come, with one scale for all. `per_row` gives each row its own,
    which is slower, but keeps a row from depending on the others in its batch, or on an outlier.
    """

    weight: Tensor
    scales: Tensor

    def __init__(self, weight: Tensor, bias: Tensor | None, per_row: bool = False) -> None:
        super().__init__()
        weight = weight.detach().flatten(1).float()
        # AVX2 adds the products of adjacent weights in 16 bits, so their sum must fit in int8 too.
        pairs = F.pad(weight, (0, weight.shape[1] % 2)).unflatten(1, (-1, 2)).sum(-1)
        largest = torch.maximum(weight.abs().amax(1), pairs.abs().amax(1))
        scales = largest.clamp(min=1e-12) / _MAX_INT8
        quantised = (weight / scales[:, None]).round_().to(torch.int8)
        self.register_buffer("weight", quantised.T.contiguous())
        self.register_buffer("scales", scales)
        self.bias, self._per_row = bias, per_row

    def forward(self, x: Tensor) -> Tensor:
        if not self._per_row:
            return self._multiply("DynamicQuantizeMatMul", x, self.scales, None, self.bias)
        scale = x.abs().amax(-1, keepdim=True).clamp(min=1e-12) / _MAX_INT8
        one, zero_point = torch.tensor(1.0), torch.tensor(_ZERO_POINT, dtype=torch.uint8)
        quantised = torch.onnx.ops.symbolic(
            "QuantizeLinear", (x / scale, one, zero_point), dtype=torch.uint8, shape=x.shape
        )
        product = self._multiply("MatMulIntegerToFloat", quantised, one, self.scales, zero_point)
        return product * scale if self.bias is None else product * scale + self.bias

    def _multiply(self, operator: str, x: Tensor, *others: Tensor | None) -> Tensor:
        return torch.onnx.ops.symbolic(
            f"com.microsoft::{operator}",
            (x, self.weight, *others),
            dtype=torch.float32,
            shape=(*x.shape[:-1], len(self.scales)),
            version=1,
        )


def export(
    network: nn.Module,
    inputs: Inputs,
    path: Path,
    layers: nn.ModuleList | None = None,
    layer_inputs: Inputs | None = None,
    stages: int = 1,
) -> None:
    """Each output of one of `layers` must have the shape of its first input.

    Tracing is slow, so the last layer is traced, with `layer_inputs`, and those like it become
    calls to that function with their own weights. They are of no further use afterwards.

    The graph is cut between them into up to that many `stages`, so that a long run can change its
    number of threads on the way.
    """
    functions = []
    if layers and layer_inputs:
        weights = {name: (tensor, ()) for name, tensor in layers[-1].state_dict().items()}
        graph = _trace(_LayerFunction(layers[-1]), {**layer_inputs, **weights}).graph
        while graph.initializers:  # A function can have only constants.
            value = graph.initializers.pop(next(iter(graph.initializers)))
            constant = ir.node("Constant", [], {"value": value.const_value}, outputs=[value])
            graph.insert_before(graph[0], constant)
        functions.append(ir.Function(_DOMAIN, _LAYER, graph=graph, attributes=()))
        for index, layer in enumerate(layers):
            if layer.state_dict().keys() == weights.keys():
                layers[index] = _LayerCall(layer, len(graph.outputs))
    model = _trace(network, inputs)
    for function in functions:
        model.opset_imports.update(function.opset_imports)
    for number, graph in enumerate(_split(model.graph, stages)):
        stage = ir.Model(graph, ir_version=model.ir_version, functions=functions)
        save_packed(stage, path.with_suffix(f".{number:02}.onnx") if number else path)


def _split(graph: ir.Graph, stages: int) -> Iterator[ir.Graph]:
    """Each stage takes the whole graph's inputs, and then the output of the stage before."""
    states = [node.outputs[0] for node in graph if node.op_type == _LAYER]
    step = max(1, math.ceil(len(states) / stages))
    cuts = [[state] for state in states[step - 1 : -1 : step]]
    for before, after in itertools.pairwise([[], *cuts, graph.outputs]):
        yield ir.convenience.extract(graph, [*graph.inputs, *before], after)


class _LayerFunction(nn.Module):
    """A layer that takes its weights as further inputs."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self._hidden = (layer,)  # As a submodule, its weights would be exported too.
        self._names = list(layer.state_dict())

    def forward(self, *tensors: Tensor) -> Tensor:
        inputs, weights = tensors[: -len(self._names)], tensors[-len(self._names) :]
        named = dict(zip(self._names, weights, strict=True))
        output: Tensor = torch.func.functional_call(self._hidden[0], named, inputs)
        return output


class _LayerCall(nn.Module):
    def __init__(self, layer: nn.Module, outputs: int) -> None:
        super().__init__()
        self._outputs = outputs
        for index, tensor in enumerate(layer.state_dict().values()):
            self.register_buffer(str(index), tensor)

    def forward(self, x: Tensor, *others: Tensor | None) -> Tensor | Sequence[Tensor]:
        inputs = (x, *(each for each in others if each is not None), *self.buffers())
        outputs = torch.onnx.ops.symbolic_multi_out(
            f"{_DOMAIN}::{_LAYER}",
            inputs,
            dtypes=[x.dtype] * self._outputs,
            shapes=[x.shape] * self._outputs,
            version=1,
        )
        return outputs if self._outputs > 1 else outputs[0]


class _Positional(nn.Module):
    """Gives every network one signature, since dynamic shapes must mirror it."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, inputs: list[Tensor]) -> object:
        return self.network(*inputs)


def _trace(network: nn.Module, inputs: Inputs) -> ir.Model:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # It lists optional packages.
    examples = [example for example, _ in inputs.values()]
    shapes = [dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for _, axes in inputs.values()]
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # Of its own internals.
        program = torch.onnx.export(
            _Positional(network).eval(),
            (examples,),
            dynamic_shapes=(shapes,),
            input_names=list(inputs),
            optimize=False,  # ONNX Runtime does.
            verbose=False,
        )
    assert program
    return program.model
