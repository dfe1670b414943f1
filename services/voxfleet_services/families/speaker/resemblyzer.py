"""Resemblyzer's network, a three-layer LSTM, in NumPy so that its worker needs no PyTorch.

Only the package's weights are used. It is never imported, so its dependencies may be absent.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import safetensors.numpy
from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.nn.fbank import Floats
from voxfleet_services.runtime import Runtime
from voxfleet_shared.messages import SAMPLE_RATE
from voxfleet_shared.tensor_format import Tensors

_FFT_SAMPLES, _HOP_SAMPLES, _BINS = 400, 160, 40
_SPAN_SAMPLES = 160 * _HOP_SAMPLES
_LAYERS, _WIDTH = 3, 256
_FILE = "model.safetensors"


def convert_weights(checkpoint: Checkpoint) -> Path:
    """Cache the weights and the mel filters in a file that NumPy can read, and return its path."""

    def build(folder: Path) -> None:
        from voxfleet_services.nn.logmel import slaney_filters

        tensors = checkpoint.tensors(_shapes())
        tensors["filters"] = slaney_filters(_BINS, SAMPLE_RATE, _FFT_SAMPLES)
        arrays = {name: tensor.float().contiguous().numpy() for name, tensor in tensors.items()}
        (folder / _FILE).write_bytes(safetensors.numpy.save(arrays))

    return checkpoint.derived("numpy", build) / _FILE


def _shapes() -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {
        "linear.weight": (_WIDTH, _WIDTH),
        "linear.bias": (_WIDTH,),
    }
    for layer in range(_LAYERS):
        for source, width in (("ih", _WIDTH if layer else _BINS), ("hh", _WIDTH)):
            shapes[f"lstm.weight_{source}_l{layer}"] = (4 * _WIDTH, width)
            shapes[f"lstm.bias_{source}_l{layer}"] = (4 * _WIDTH,)
    return shapes


class Resemblyzer:
    def __init__(self, checkpoint: Checkpoint, runtime: Runtime) -> None:
        self._weights = safetensors.numpy.load_file(convert_weights(checkpoint))
        self._layers = [_Lstm(self._weights, layer) for layer in range(_LAYERS)]
        self._blas = ThreadpoolController().select(user_api="blas")

    def __call__(self, spans: Sequence[Floats]) -> Floats:
        batch = np.stack([np.resize(span, _SPAN_SAMPLES) for span in spans])
        # Each step is so small that more threads would mostly spin, and slow other workers.
        with self._blas.limit(limits=1):
            states = self._mel(batch)
            for layer in self._layers:
                states = layer(states)
            embeddings = (
                states[-1].T @ self._weights["linear.weight"].T + self._weights["linear.bias"]
            )
        rectified: Floats = np.maximum(embeddings, 0, dtype=np.float32)
        return rectified

    def _mel(self, spans: Floats) -> Floats:
        """Power, with no logarithm: [spans, samples] -> [frames, bins, spans]"""
        centred = np.pad(spans, ((0, 0), (_FFT_SAMPLES // 2,) * 2))
        frames = np.lib.stride_tricks.sliding_window_view(centred, _FFT_SAMPLES, axis=1)
        hann = np.hanning(_FFT_SAMPLES + 1)[:-1].astype(np.float32)
        spectrum = np.fft.rfft(frames[:, :-1:_HOP_SAMPLES] * hann)
        mel: Floats = (spectrum.real**2 + spectrum.imag**2) @ self._weights["filters"].T
        return np.ascontiguousarray(mel.transpose(1, 2, 0))


class _Lstm:
    """A sigmoid is (1 + tanh(x / 2)) / 2, so with some weights halved one tanh does all gates."""

    def __init__(self, weights: Tensors, layer: int) -> None:
        def scaled(name: str) -> Floats:
            return weights[f"lstm.{name}_l{layer}"].reshape(4 * _WIDTH, -1) * self._scale

        self._scale = np.repeat(np.array([0.5, 0.5, 1, 0.5], np.float32), _WIDTH)[:, None]
        self._from_input, self._from_state = scaled("weight_ih"), scaled("weight_hh")
        self._bias = scaled("bias_ih") + scaled("bias_hh")

    def __call__(self, inputs: Floats) -> Floats:
        """[frames, values, spans] -> [frames, width, spans]. BLAS is quickest with spans last."""
        frames, _, spans = inputs.shape
        states = np.empty((frames, _WIDTH, spans), np.float32)
        state = cell = np.zeros_like(states[0])
        for frame, values in enumerate(inputs):
            gates = np.tanh(self._from_input @ values + self._from_state @ state + self._bias)
            gates = gates.reshape(4, _WIDTH, spans)
            input_gate, forget_gate, output_gate = (gates[[0, 1, 3]] + 1) / 2
            cell = forget_gate * cell + input_gate * gates[2]
            states[frame] = state = output_gate * np.tanh(cell)
        return states
