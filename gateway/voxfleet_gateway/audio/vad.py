"""Voice activity detection (VAD) with Silero's model, and the rule that turns it into speech."""

import importlib.util
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from voxfleet_gateway.audio.enhancement import suppress_background
from voxfleet_gateway.audio.samples import Samples, frame_rms, normalise_gain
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

_MIN_RECHECKED_FRAMES = 24
"""A shorter pause hides little, and lies within the padding that the speech around it gets."""
_FAINT = 10 ** (-20 / 20)
_RECHECK_RMS, _MIN_RECHECK_RMS = 0.1, 1e-4
_CONFIDENT = 0.95
_MIN_CONFIDENT_FRAMES, _EVIDENCE_FRAMES = 9, 96
"""Enhanced music can resemble a syllable or two, so a span needs this much evidence this near."""
_MIN_CONFIDENT_IF_PROMINENT, _BACKGROUND_FRAMES = 3, 32
_PROMINENCE = 10 ** (12 / 20)
"""A sound so far above its background is no part of it, and may be a single word."""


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
        """The probability of speech in each frame. Only the last block may end inside a frame.

        The model misses speech under music or noise, and speech far quieter than the rest. So
        wherever it finds no loud speech for a while, that audio is enhanced and checked again.
        """
        block = normalise_gain(block)
        speech, levels = self.raw_probabilities(block), frame_rms(block, FRAME_SAMPLES)
        is_speech = speech[: len(levels)] >= VadOptions.threshold
        is_clear = is_speech & (levels >= _FAINT * levels[is_speech].max(initial=0))
        for start, end in find_runs(~is_clear):
            if end - start >= _MIN_RECHECKED_FRAMES and levels[start:end].any():
                hidden = self._recheck(block[start * FRAME_SAMPLES : end * FRAME_SAMPLES])
                speech[start:end] = np.maximum(speech[start:end], hidden)
        return speech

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

    def _recheck(self, samples: Samples) -> Samples:
        """The probabilities after enhancement, in the spans that are surely speech. Otherwise 0."""
        enhanced, levels = suppress_background(samples), frame_rms(samples, FRAME_SAMPLES)
        level = float(np.quantile(frame_rms(enhanced, FRAME_SAMPLES), 0.95))
        gain = np.float32(_RECHECK_RMS / max(level, _MIN_RECHECK_RMS))
        speech = Vad(self._session).raw_probabilities(enhanced * gain)
        sure, confident = np.zeros_like(speech), speech >= _CONFIDENT
        for start, end in find_speech(speech, VadOptions.threshold):
            background = np.median(_around(levels, start, end, _BACKGROUND_FRAMES))
            stands_out = levels[start:end].mean() > _PROMINENCE * background
            needed = _MIN_CONFIDENT_IF_PROMINENT if stands_out else _MIN_CONFIDENT_FRAMES
            if _around(confident, start, end, _EVIDENCE_FRAMES).sum() >= needed:
                sure[start:end] = speech[start:end]
        return sure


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
    spans: list[Span] = []
    for start, end in find_runs(probabilities >= speech_threshold(threshold, in_speech=True)):
        if spans and start - spans[-1][1] < MIN_PAUSE_FRAMES:
            start = spans.pop()[0]
        spans.append((start, end))
    return [
        (start, end)
        for start, end in spans
        if end - start >= MIN_SPEECH_FRAMES and probabilities[start:end].max() >= threshold
    ]


def find_runs(flags: NDArray[np.bool_]) -> list[Span]:
    """The spans in which the flags are set."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return [(start, end) for start, end in edges.reshape(-1, 2).tolist()]


def _around(frames: NDArray[Any], start: int, end: int, margin: int) -> NDArray[Any]:
    return frames[max(0, start - margin) : end + margin]
