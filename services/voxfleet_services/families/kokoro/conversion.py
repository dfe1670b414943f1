"""Cuts Kokoro's published graph into stages, and takes out the residual blocks' weights."""

from pathlib import Path

import numpy as np
import onnx_ir as ir

from voxfleet_services.families.kokoro.resblocks import layer_dtype
from voxfleet_services.nn.onnx_model import Array, save_packed
from voxfleet_services.nn.winograd import transform_kernel
from voxfleet_shared.errors import SetupError

_GENERATOR = "/decoder/decoder/generator/"
_TILES = {3: 8, 7: 16, 11: 20}
"""By the number of taps. Larger tiles would save little, and lose precision."""
_DURATIONS, _STATES = "/encoder/Gather", "/encoder/predictor/text_encoder/Concat_4"
_TEXT = "/encoder/MatMul_1"
_PITCH, _ENERGY = "/decoder/decoder/Unsqueeze", "/decoder/decoder/Unsqueeze_1"
_STAGES = {
    "durations": (["input_ids", "style", "speed"], [_DURATIONS, _STATES]),
    "prosody": (["input_ids", "style", _DURATIONS, _STATES], [_TEXT, _PITCH, _ENERGY]),
    "decoder": ([_TEXT, _PITCH, _ENERGY, "style"], ["ups.0/ConvTranspose.T"]),
    "source": ([_PITCH], ["noise_convs.0/Conv.T", "noise_convs.1/Conv.T"]),
    "upsample": (["Add_4.T"], ["reflection_pad/Pad.T"]),
    "istft": (["Add_7.T"], ["waveform"]),
}
"""Inputs and outputs, by the nodes that make them. With `.T`, time comes before channels."""


def convert(path: Path, folder: Path) -> None:
    try:
        _convert(ir.load(path), folder)
    except KeyError as error:
        raise SetupError(f"{path.name} is not Kokoro 1.0's graph: it lacks {error}") from None


def _convert(model: ir.Model, folder: Path) -> None:
    nodes = {(node.name or "").removeprefix(_GENERATOR): node for node in model.graph}
    values = {name: node.outputs[0] for name, node in nodes.items()}
    values |= {str(each.name): each for each in (*model.graph.inputs, *model.graph.outputs)}
    for block in ("noise_res.0", "noise_res.1", *(f"resblocks.{n}" for n in range(6))):
        layers = [_layer(nodes, block, side, index) for index in range(3) for side in (1, 2)]
        np.save(folder / block, np.stack(layers))
    for stage, ends in _STAGES.items():
        inputs, outputs = ([values[name.removesuffix(".T")] for name in names] for names in ends)
        graph = ir.convenience.extract(model.graph, inputs, outputs)
        _transpose_ends(graph, *ends)
        save_packed(ir.Model(graph, ir_version=model.ir_version), folder / f"{stage}.onnx")


def _transpose_ends(graph: ir.Graph, inputs: list[str], outputs: list[str]) -> None:
    swap = {"perm": [0, 2, 1]}
    for at, (name, inner) in enumerate(zip(inputs, list(graph.inputs), strict=True)):
        if name.endswith(".T"):
            graph.inputs[at] = outer = ir.val(name, ir.DataType.FLOAT, ir.Shape([None] * 3))
            graph.insert_before(graph[0], node := ir.node("Transpose", [outer], swap))
            inner.replace_all_uses_with(node.outputs[0])
    for at, (name, inner) in enumerate(zip(outputs, list(graph.outputs), strict=True)):
        if name.endswith(".T"):
            graph.outputs[at] = outer = ir.val(name, ir.DataType.FLOAT, ir.Shape([None] * 3))
            graph.append(ir.node("Transpose", [inner], swap, outputs=[outer]))


def _layer(nodes: dict[str, ir.Node], block: str, side: int, index: int) -> Array:
    conv = nodes[f"{block}/convs{side}.{index}/Conv"]
    weight, bias = map(_array, conv.inputs[1:])
    style_weight, style_bias = map(_array, nodes[f"{block}/adain{side}.{index}/fc/Gemm"].inputs[1:])
    assert conv.graph
    alpha = _array(
        conv.graph.initializers[f"decoder.decoder.generator.{block}.alpha{side}.{index}"]
    )
    channels, _, taps = weight.shape
    fields = (
        transform_kernel(weight / alpha, _TILES[taps]),
        bias,
        style_weight.reshape(2, channels, -1) * alpha,
        (style_bias.reshape(2, channels) + np.array([[1], [0]])) * alpha.ravel(),
        taps,
        conv.attributes["dilations"].as_ints()[0],
    )
    return np.array(fields, layer_dtype(fields[0].shape, channels, style_weight.shape[1]))


def _array(value: ir.Value | None) -> Array:
    assert value
    assert value.const_value
    return value.const_value.numpy().astype(np.float64)
