"""Silero's voice activity detector."""

import importlib.util
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime

from voxfleet_gateway.audio.levels import Samples, levelled
from voxfleet_shared.errors import SetupError
from voxfleet_shared.messages import SAMPLE_RATE

FRAME_SAMPLES = 512
FRAME_SECONDS = FRAME_SAMPLES / SAMPLE_RATE
HYSTERESIS = 0.7
"""Speech goes on while its probability stays above this part of the threshold."""

_CONTEXT_SAMPLES = 64
_STATE_SHAPE = (1, 1, 128)


def load_vad() -> onnxruntime.InferenceSession:
    # Found but never imported, because the package imports torch.
    package = importlib.util.find_spec("silero_vad")
    if not package or not package.origin:
        raise SetupError(
            "silero-vad is missing: install the cpu extra, or silero-vad with --no-deps"
        )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    model = Path(package.origin).parent / "data" / "silero_vad_16k_sequence.onnx"
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


class Vad:
    """Follows one recording, block by block."""

    def __init__(self, session: onnxruntime.InferenceSession) -> None:
        self._session = session
        self._context = np.zeros(_CONTEXT_SAMPLES, np.float32)
        self._hidden = self._cell = np.zeros(_STATE_SHAPE, np.float32)

    def probabilities(self, block: Samples) -> Samples:
        """The chance of speech in each frame. Only the last block may end inside a frame."""
        return self.as_it_is(levelled(block))

    def as_it_is(self, block: Samples) -> Samples:
        """For a block too short to show its speaker's level, in which noise would be raised."""
        padding = np.zeros(-len(block) % FRAME_SAMPLES, np.float32)
        samples = np.concatenate([self._context, block, padding])
        self._context = samples[-_CONTEXT_SAMPLES:]
        spans = np.lib.stride_tricks.sliding_window_view(samples, _CONTEXT_SAMPLES + FRAME_SAMPLES)
        inputs = {"input": spans[::FRAME_SAMPLES].copy(), "h": self._hidden, "c": self._cell}
        speech: Samples
        speech, self._hidden, self._cell = self._session.run(None, inputs)
        return speech


@dataclass(frozen=True)
class VadOptions:
    threshold: float = 0.5
    """How sure the detector must be that there is speech."""
    prefix_padding_ms: int = 1000
    """How much is kept from before speech starts."""
    silence_duration_ms: int = 3000
    """A pause this long always ends a window."""
