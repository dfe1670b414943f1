"""Runs a Piper voice's graph, in memory that does not grow with the length of a sentence.

The graph is cut in two. The encoder gives each phoneme's duration and a latent for each frame. The
decoder, which upsamples and so needs nearly all the memory, runs on one window of frames at a time.
"""

import itertools
import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from piper import PiperConfig

from voxfleet_services.nn.onnx_model import share_arena
from voxfleet_shared.memory import release_memory

Floats = NDArray[np.float32]

_WINDOW_FRAMES = 128
"""Several threads get twice as many, since they would otherwise often wait for each other."""
_CONTEXT_FRAMES = 12
"""More than the decoder's receptive field on each side, so that windows join exactly."""
_LONG_IDS = 400
"""The encoder's memory is quadratic in its input, and is handed back after a longer one."""
_SHARED_BYTES = 4096
"""Smaller constants stay in the graph, because ONNX Runtime infers shapes from them."""
_DECODER_OPS = {"Add", "Constant", "Conv", "ConvTranspose", "Div", "LeakyRelu", "Tanh", "Unsqueeze"}


class PiperNetwork:
    def __init__(self, path: Path, config: PiperConfig) -> None:
        self._config = config
        model = onnx.load(path)
        graph, audio = model.graph, model.graph.output[0].name
        durations = [node.output[0] for node in graph.node if node.op_type == "Ceil"][:1]
        latent = next((node.input[0] for node in graph.node if node.op_type == "ConvTranspose"), "")
        decoder = _subgraph(model, [_floats(latent)], [audio])
        # A graph that was exported in some other way runs whole.
        is_usual = all(node.op_type in _DECODER_OPS for node in decoder.graph.node)
        encoder = _subgraph(model, graph.input, [latent if is_usual else audio, *durations])
        self._encoder = _Graph(encoder)
        self._decoder = _Graph(_in_two_dimensions(decoder)) if is_usual else None
        self._latent = latent

    def open(self, threads: int) -> None:
        for graph in filter(None, (self._encoder, self._decoder)):
            graph.session(threads)

    def run(self, ids: Sequence[int], threads: int) -> tuple[Floats, Floats | None]:
        """The audio, and each id's length in samples, if the graph has durations."""
        config = self._config
        scales = [config.noise_scale, config.length_scale, config.noise_w_scale]
        inputs = {
            "input": np.array([ids], np.int64),
            "input_lengths": np.array([len(ids)], np.int64),
            "scales": np.array(scales, np.float32),
        }
        if config.num_speakers > 1:
            inputs["sid"] = np.array([config.default_speaker_id], np.int64)
        options = onnxruntime.RunOptions()
        if len(ids) > _LONG_IDS:
            options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
        # The outputs are copied, since they would keep their part of the arena from being freed.
        output, *durations = map(
            np.array, self._encoder.session(threads).run(None, inputs, options)
        )
        if len(ids) > _LONG_IDS:
            release_memory()
        if self._decoder:
            output = self._decode(self._decoder.session(threads), output, threads)
        if not durations or durations[0].size != len(ids):
            return output.ravel(), None
        return output.ravel(), durations[0].ravel() * (output.size / max(1, durations[0].sum()))

    def _decode(
        self, decoder: onnxruntime.InferenceSession, latent: Floats, threads: int
    ) -> Floats:
        frames, parts = latent.shape[-1], []
        edges = np.linspace(0, frames, -(-frames // (_WINDOW_FRAMES * min(threads, 2))) + 1).astype(
            int
        )
        for start, stop in itertools.pairwise(edges):
            first = max(0, start - _CONTEXT_FRAMES)
            window = latent[:, :, None, first : stop + _CONTEXT_FRAMES]
            [audio] = decoder.run(None, {self._latent: window})
            parts.append(audio.reshape(window.shape[-1], -1)[start - first : stop - first])
        return np.concatenate(parts)


class _Graph:
    """A session's number of threads is fixed, so a graph has several, which share its weights."""

    def __init__(self, model: onnx.ModelProto) -> None:
        large = [each for each in model.graph.initializer if each.ByteSize() > _SHARED_BYTES]
        self._weights = {each.name: _take_weight(each) for each in large}
        self._model = model.SerializeToString()
        self._sessions: dict[int, onnxruntime.InferenceSession] = {}
        self._lock = threading.Lock()

    def session(self, threads: int) -> onnxruntime.InferenceSession:
        with self._lock:
            if threads not in self._sessions:
                self._sessions[threads] = self._open(threads)
                release_memory()
            return self._sessions[threads]

    def _open(self, threads: int) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        # Threads that spin after a chunk would take CPU time from other workers.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        share_arena()
        options.add_session_config_entry("session.use_env_allocators", "1")
        options.enable_mem_pattern = False  # It would keep a plan for every length of input.
        # The optimiser reads the external ones, and inference the shared ones.
        options.add_external_initializers(list(self._weights), list(self._weights.values()))
        for name, weight in self._weights.items():
            options.add_initializer(name, weight)
        return onnxruntime.InferenceSession(self._model, options, ["CPUExecutionProvider"])


def _take_weight(tensor: onnx.TensorProto) -> onnxruntime.OrtValue:
    """Leaves only its type and shape in the graph."""
    weight = onnxruntime.OrtValue.ortvalue_from_numpy(onnx.numpy_helper.to_array(tensor))
    tensor.CopyFrom(
        onnx.TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims)
    )
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="shared")
    return weight


def _in_two_dimensions(model: onnx.ModelProto) -> onnx.ModelProto:
    """Give each convolution a height of 1, because ONNX Runtime's 2-D kernels are faster."""
    convolutions = [node for node in model.graph.node if node.op_type.startswith("Conv")]
    kernels = {node.input[1] for node in convolutions}
    for tensor in model.graph.initializer:
        if tensor.name in kernels:
            tensor.dims.insert(2, 1)
    for attribute in (each for node in convolutions for each in node.attribute if each.ints):
        height = int(attribute.name in ("dilations", "kernel_shape", "strides"))
        attribute.ints[:] = [value for width in attribute.ints for value in (height, width)]
    return model


def _floats(name: str) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)


def _inputs(node: onnx.NodeProto) -> set[str]:
    """With the values that its branches read, if it has any."""
    inner = (each for attribute in node.attribute for each in attribute.g.node)
    return set(node.input).union(*map(_inputs, inner))


def _subgraph(
    model: onnx.ModelProto, inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[str]
) -> onnx.ModelProto:
    """onnx's own extractor needs the shapes of inner values, which Piper's graphs lack."""
    given, needed, nodes = {each.name for each in inputs}, set(outputs), []
    for node in reversed(model.graph.node):
        if needed.intersection(node.output) - given:
            needed.update(_inputs(node))
            nodes.append(node)
    weights = [each for each in model.graph.initializer if each.name in needed]
    graph = onnx.helper.make_graph(nodes[::-1], "part", inputs, [*map(_floats, outputs)], weights)
    return onnx.helper.make_model(
        graph, opset_imports=model.opset_import, ir_version=model.ir_version
    )
