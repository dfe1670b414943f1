"""The speaker family's encoder stage: one row of unit length for each span of a clip."""

from collections.abc import Callable, Sequence

import numpy as np

from voxfleet_services.family import Clip
from voxfleet_services.nn.fbank import Floats
from voxfleet_services.runtime import Runtime
from voxfleet_shared.messages import SAMPLE_RATE
from voxfleet_shared.tensor_format import Tensors

_LEVEL = 10 ** (-24 / 20)
"""That of ordinary speech. Resemblyzer takes no logarithm, so gain would pass for a voice."""
_SPANS_AT_ONCE = 64
_TINY = 1e-9


class SpeakerTower:
    variant = "float32, always on the CPU"

    def __init__(
        self, network: Callable[[Floats], Floats], span_seconds: float, runtime: Runtime
    ) -> None:
        """`network` takes [spans, samples] to [spans, width]."""
        self.batch_size = runtime.batch_size or 4
        self._network = network
        self._span_samples = round(span_seconds * SAMPLE_RATE)
        self._pulse = runtime.pulse

    def warm_up(self) -> None:
        self.encode([Clip(np.zeros(self._span_samples, np.float32))])

    def encode(self, clips: Sequence[Clip]) -> list[Tensors]:
        by_clip = [_spans(clip) for clip in clips]
        spans = [span for each in by_clip for span in each]
        starts = range(0, len(spans), _SPANS_AT_ONCE)
        rows = np.concatenate([self._embed(spans[at : at + _SPANS_AT_ONCE]) for at in starts])
        cuts = np.cumsum([len(each) for each in by_clip[:-1]], dtype=int)
        return [{"embeddings": each} for each in np.split(rows, cuts)]

    def _embed(self, spans: Sequence[Floats]) -> Floats:
        self._pulse.set()
        # A short span is repeated, because padding would be heard as part of the voice.
        batch = np.stack([np.resize(span, self._span_samples) for span in spans])
        batch *= _LEVEL / (batch.std(axis=1, keepdims=True) + _TINY)
        rows = self._network(batch)
        rows /= np.linalg.norm(rows, axis=1, keepdims=True) + _TINY
        return rows


def _spans(clip: Clip) -> list[Floats]:
    return [clip.samples] if clip.spans is None else [clip.samples[a:b] for a, b in clip.spans]
