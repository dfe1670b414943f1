"""Kokoro's network: phoneme ids and a style in, durations and audio out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.runtime import Runtime

MODEL = "onnx/model.onnx"
RATE = 24_000
FRAME_SAMPLES = 600
MAX_PHONEMES = 510

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Prosody:
    durations: NDArray[np.int64]
    """In frames: of the leading pad, each phoneme, and the trailing pad."""
    samples: Floats


def export(checkpoint: Checkpoint, runtime: Runtime) -> Path | None:
    return None


class KokoroNetwork:
    variant = "float32"

    def __init__(self, checkpoint: Checkpoint, runtime: Runtime) -> None:
        import onnx
        import onnxruntime

        model = onnx.load(checkpoint.folder / MODEL)
        model.graph.output.add().name = "/encoder/Cast_output_0"
        self._session = onnxruntime.InferenceSession(model.SerializeToString())

    def predict(self, phonemes: Sequence[int], style: Floats, speed: float) -> Prosody:
        """`phonemes` has no pads, and `style` is one row of a voice, [256]."""
        inputs = {"input_ids": [[0, *phonemes, 0]], "style": style[None], "speed": [speed]}
        samples, durations = self._session.run(None, inputs)
        return Prosody(durations[0], samples[0])

    def decode(self, prosody: Prosody, frames: range, stream: bool) -> Iterator[Floats]:
        """The audio of these frames: with `stream`, in parts, of which the first comes early."""
        yield prosody.samples[frames.start * FRAME_SAMPLES : frames.stop * FRAME_SAMPLES]
