"""Resemblyzer's network, a three-layer LSTM, in NumPy so that its worker needs no PyTorch.

Only the package's weights are used. It is never imported, so its dependencies may be absent.
"""

from pathlib import Path

import numpy as np
import safetensors.numpy
from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.nn.fbank import Floats
from voxfleet_services.runtime import Runtime
from voxfleet_shared.messages import SAMPLE_RATE

_FFT_SAMPLES, _HOP_SAMPLES, _BINS = 400, 160, 40
_LAYERS, _WIDTH = 3, 256
_FILE = "model.safetensors"


def converted(checkpoint: Checkpoint) -> Path:
    """The weights and the mel filters, in a file that NumPy can read. This is done once."""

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
        self._weights = safetensors.numpy.load_file(converted(checkpoint))
        self._blas = ThreadpoolController().select(user_api="blas")

    def __call__(self, spans: Floats) -> Floats:
        """[spans, samples] -> [spans, width]"""
        # Each step is so small that more threads would mostly spin, at the neighbours' expense.
        with self._blas.limit(limits=1):
            states = self._mel(spans)
            for layer in range(_LAYERS):
                states = self._lstm(states, layer)
            rows = self._weights["linear.weight"] @ states[-1]
        return np.maximum(np.ascontiguousarray(rows.T) + self._weights["linear.bias"], 0)

    def _mel(self, spans: Floats) -> Floats:
        """Power, with no logarithm: [spans, samples] -> [frames, bins, spans]"""
        centred = np.pad(spans, ((0, 0), (_FFT_SAMPLES // 2,) * 2))
        frames = np.lib.stride_tricks.sliding_window_view(centred, _FFT_SAMPLES, axis=1)
        hann = np.hanning(_FFT_SAMPLES + 1)[:-1].astype(np.float32)
        power = np.abs(np.fft.rfft(frames[:, :-1:_HOP_SAMPLES] * hann)) ** 2
        return np.ascontiguousarray((power @ self._weights["filters"].T).transpose(1, 2, 0))

    def _lstm(self, inputs: Floats, layer: int) -> Floats:
        """[frames, values, spans] -> [frames, width, spans]"""
        from_input, from_state, *biases = (
            self._weights[f"lstm.{name}_l{layer}"]
            for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        )
        bias = np.add(*biases)[:, None]
        state = cell = np.zeros((_WIDTH, inputs.shape[2]), np.float32)
        states = np.empty((len(inputs), *state.shape), np.float32)
        for frame, values in enumerate(inputs):
            admit, keep, news, show = np.split(from_input @ values + from_state @ state + bias, 4)
            cell = _sigmoid(keep) * cell + _sigmoid(admit) * np.tanh(news)
            states[frame] = state = _sigmoid(show) * np.tanh(cell)
        return states


def _sigmoid(values: Floats) -> Floats:
    """By way of tanh, which cannot overflow."""
    return 0.5 + 0.5 * np.tanh(0.5 * values)
