"""An ONNX network that reads Kaldi's filter banks, such as WeSpeaker's or CAM++."""

import numpy as np

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.nn.fbank import BINS, Floats, kaldi_fbank
from voxfleet_services.nn.graph import Graph
from voxfleet_services.runtime import Runtime
from voxfleet_shared.errors import SetupError

_WESPEAKER_INPUT = "feats"
_FULL_SCALE = 2**15


class KaldiNetwork:
    def __init__(self, checkpoint: Checkpoint, runtime: Runtime) -> None:
        [name] = checkpoint.weight_names
        self._graph = Graph(checkpoint, name, runtime)
        shapes = self._graph.input_shapes
        if [shape[2:] for shape in shapes.values()] != [[BINS]]:
            raise SetupError(
                f"{name} in {checkpoint.source} should take one input of [batch, frames, {BINS}] "
                f"filter banks, not {shapes}"
            )
        self._is_wespeaker = _WESPEAKER_INPUT in shapes

    def __call__(self, spans: Floats) -> Floats:
        """[spans, samples] -> [spans, width]"""
        fbanks = map(self._fbank, spans)
        return np.stack([self._graph.run(fbank - fbank.mean(axis=0)) for fbank in fbanks])

    def _fbank(self, span: Floats) -> Floats:
        """As each toolkit trains its models."""
        if self._is_wespeaker:
            return kaldi_fbank(span * _FULL_SCALE, "hamming")
        return kaldi_fbank(span)
