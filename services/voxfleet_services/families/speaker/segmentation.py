"""pyannote's segmentation-3.0: who speaks in each frame of 10 s, among up to three speakers.

Its speakers are local: the same number may be another person a few seconds later.
"""

import itertools

import numpy as np
from numpy.typing import NDArray

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.nn.fbank import Floats
from voxfleet_services.nn.onnx_model import OnnxModel
from voxfleet_services.runtime import Runtime
from voxfleet_services.runtime.cpu import ThreadTeam
from voxfleet_shared.errors import SetupError
from voxfleet_shared.messages import SAMPLE_RATE

_CHUNK_SAMPLES, _CHUNK_FRAMES = 10 * SAMPLE_RATE, 589
_HOP_SAMPLES, _FIELD_SAMPLES = 270, 991
_MAX_STRIDE_FRAMES = 400
_MIN_CHUNK_SAMPLES = SAMPLE_RATE
_SPEAKERS = 3
_POWERSET = np.array(
    [
        [speaker in members for speaker in range(_SPEAKERS)]
        for size in range(3)
        for members in itertools.combinations(range(_SPEAKERS), size)
    ],
    np.float32,
)
"""[classes, speakers]: nobody, each speaker, and then each pair."""
_ORDERS = [list(order) for order in itertools.permutations(range(_SPEAKERS))]


class Segmenter:
    def __init__(self, checkpoint: Checkpoint, runtime: Runtime) -> None:
        [name] = checkpoint.weight_names
        # An LSTM's steps are too small to share among threads, so the chunks are shared instead.
        self._graph = OnnxModel(checkpoint, name, threads=1)
        self._team = ThreadTeam(runtime.cores)
        self._heartbeat = runtime.heartbeat
        is_waveform = [len(shape) for shape in self._graph.input_shapes.values()] == [3]
        try:
            fits = is_waveform and self._activity(np.zeros(0, np.float32)).size > 0
        except Exception:  # onnxruntime's errors have no narrower base.
            fits = False
        if not fits:
            raise SetupError(f"{name} in {checkpoint.source} is not pyannote's segmentation-3.0")

    def __call__(self, samples: Floats) -> NDArray[np.int64]:
        """[segments, 3]: the start and end in samples, and the local speaker, in order of start."""
        activity = self._stitched_activity(samples)
        ranks = np.argsort(np.argsort(-activity, axis=1), axis=1)
        is_active = ranks < activity.sum(axis=1, keepdims=True).round()
        speakers, frames = np.nonzero(np.diff(is_active.T, prepend=False, append=False))
        edges = frames.reshape(-1, 2) * _HOP_SAMPLES + (_FIELD_SAMPLES - _HOP_SAMPLES) // 2
        segments = np.column_stack([edges.clip(0, len(samples)), speakers[::2]])
        segments = segments[segments[:, 0] < segments[:, 1]]
        return segments[np.argsort(segments[:, 0], kind="stable")].astype(np.int64)

    def _stitched_activity(self, samples: Floats) -> Floats:
        """[frames, speakers]. A chunk's speakers are put in the order that best fits the last's."""
        last = max(0, -((_CHUNK_SAMPLES - len(samples)) // _HOP_SAMPLES))
        starts = np.linspace(0, last, 1 - (-last // _MAX_STRIDE_FRAMES)).round().astype(int)
        total = np.zeros((last + _CHUNK_FRAMES, _SPEAKERS), np.float32)
        weights = np.zeros((len(total), 1), np.float32)
        taper = np.hamming(_CHUNK_FRAMES)[:, None]  # The model knows least at a chunk's edges.
        chunks = (samples[start * _HOP_SAMPLES :][:_CHUNK_SAMPLES] for start in starts)
        for start, activity in zip(starts, self._team.map(self._activity, chunks), strict=True):
            frames = slice(start, start + _CHUNK_FRAMES)
            agreement = [(total[frames] * activity[:, order]).sum() for order in _ORDERS]
            total[frames] += activity[:, _ORDERS[int(np.argmax(agreement))]] * taper
            weights[frames] += taper
        return total / weights

    def _activity(self, chunk: Floats) -> Floats:
        """[samples] -> [frames, speakers], as probabilities."""
        self._heartbeat.set()
        # Padding a short clip to 10 s would cost time, and is no more accurate.
        padded = np.pad(chunk, (0, max(0, _MIN_CHUNK_SAMPLES - len(chunk))))
        frames = 1 + (len(padded) - _FIELD_SAMPLES) // _HOP_SAMPLES
        log_probabilities = self._graph.run(padded[None]).reshape(frames, len(_POWERSET))
        activity: Floats = np.einsum("fc,cs->fs", np.exp(log_probabilities), _POWERSET)
        return np.pad(activity, ((0, _CHUNK_FRAMES - frames), (0, 0)), "edge")
