"""Voice activity detection (VAD) with Silero's model, and the rule that turns it into speech."""

import importlib.util
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime

from voxfleet_gateway.audio.samples import Samples, normalise_gain
from voxfleet_shared.errors import SetupError
from voxfleet_shared.messages import SAMPLE_RATE

FRAME_SAMPLES = 512
FRAME_SECONDS = FRAME_SAMPLES / SAMPLE_RATE

Span = tuple[int, int]
"""A first frame, and the frame after the last."""

MIN_SPEECH_FRAMES = 3
"""Anything shorter is a click."""
MIN_PAUSE_FRAMES = 4
"""Anything shorter may lie within a word."""

_HYSTERESIS = 0.7
_CONTEXT_SAMPLES = 64
_STATE_SHAPE = (1, 1, 128)


def load_vad() -> onnxruntime.InferenceSession:
    # The package is located but never imported, because it imports torch.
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
    """Holds the model's recurrent state for one recording, which it reads block by block."""

    def __init__(self, session: onnxruntime.InferenceSession) -> None:
        self._session = session
        self._context = np.zeros(_CONTEXT_SAMPLES, np.float32)
        self._hidden = self._cell = np.zeros(_STATE_SHAPE, np.float32)

    def probabilities(self, block: Samples) -> Samples:
        """The probability of speech in each frame. Only the last block may end inside a frame."""
        return self.raw_probabilities(normalise_gain(block))

    def raw_probabilities(self, block: Samples) -> Samples:
        """Skips level normalisation, which would amplify the noise in a very short block."""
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
    """The probability at which speech starts."""
    prefix_padding_ms: int = 1000
    """How much audio is kept from before speech starts."""
    silence_duration_ms: int = 3000
    """A pause this long always ends a window."""


def speech_threshold(threshold: float, in_speech: bool) -> float:
    """Hysteresis: speech starts at `threshold`, and continues down to a lower probability."""
    return threshold * _HYSTERESIS if in_speech else threshold


def find_speech(probabilities: Samples, threshold: float) -> list[Span]:
    """The spans of speech in recorded audio.

    Unlike a live detector this can look ahead, so a span also includes its quiet onset.
    """
    is_speech = probabilities >= speech_threshold(threshold, in_speech=True)
    edges = np.flatnonzero(np.diff(is_speech, prepend=False, append=False))
    spans: list[Span] = []
    for start, end in edges.reshape(-1, 2).tolist():
        if spans and start - spans[-1][1] < MIN_PAUSE_FRAMES:
            start = spans.pop()[0]
        spans.append((start, end))
    return [
        (start, end)
        for start, end in spans
        if end - start >= MIN_SPEECH_FRAMES and probabilities[start:end].max() >= threshold
    ]
