"""The encoder stage: a unit-length speaker embedding for each span of a clip, or its segments."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.speaker.segmentation import Segmenter
from voxfleet_services.family import AudioClip
from voxfleet_services.nn.fbank import BINS, Floats, kaldi_fbank
from voxfleet_services.nn.onnx_model import OnnxModel
from voxfleet_services.runtime import Runtime
from voxfleet_services.runtime.cpu import ThreadTeam
from voxfleet_shared.errors import SetupError
from voxfleet_shared.messages import SAMPLE_RATE
from voxfleet_shared.tensor_format import Tensors

_TARGET_RMS = 10 ** (-24 / 20)
"""That of ordinary speech. Resemblyzer takes no logarithm, so gain would change the embedding."""
_MAX_BATCH_SPANS = 64
_GRAPH_BATCH_SPANS = 4
"""A larger batch is no faster, and leaves less to share among threads."""
_MIN_SPAN_SAMPLES = SAMPLE_RATE // 2
_EPSILON = 1e-9
_WESPEAKER_INPUT = "feats"
_FULL_SCALE = 2**15


class SpeakerTower:
    variant = "float32, always on the CPU"

    def __init__(
        self,
        network: Callable[[Sequence[Floats]], Floats],
        segmenter: Segmenter | None,
        runtime: Runtime,
    ) -> None:
        """`network` takes the samples of each span to [spans, width]."""
        self.batch_size = runtime.batch_size or 4
        self._network = network
        self._segmenter = segmenter
        self._heartbeat = runtime.heartbeat

    def warm_up(self) -> None:
        self.encode([AudioClip(np.zeros(SAMPLE_RATE, np.float32))])

    def encode(self, clips: Sequence[AudioClip]) -> list[Tensors]:
        by_clip = [_spans(clip) for clip in clips]
        spans = [span for each in by_clip for span in each]
        starts = range(0, len(spans), _MAX_BATCH_SPANS)
        rows = (row for at in starts for row in self._embed(spans[at : at + _MAX_BATCH_SPANS]))
        return [
            self._segment(clip)
            if clip.whole
            else {"embeddings": np.stack([next(rows) for _ in own])}
            for clip, own in zip(clips, by_clip, strict=True)
        ]

    def _segment(self, clip: AudioClip) -> Tensors:
        """A replica that could not download its segmentation model finds no segments."""
        segmenter = self._segmenter
        return {"segments": segmenter(clip.samples) if segmenter else np.zeros((0, 3), np.int64)}

    def _embed(self, spans: Sequence[Floats]) -> Floats:
        self._heartbeat.set()
        # A short span is repeated, because padding would change its embedding.
        repeated = (np.resize(span, max(len(span), _MIN_SPAN_SAMPLES)) for span in spans)
        embeddings = self._network([it * (_TARGET_RMS / (it.std() + _EPSILON)) for it in repeated])
        embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True) + _EPSILON
        return embeddings


def _spans(clip: AudioClip) -> list[Floats]:
    if clip.whole:
        return []
    return [clip.samples] if clip.spans is None else [clip.samples[a:b] for a, b in clip.spans]


class OnnxSpeakerNetwork:
    """An ONNX network that reads Kaldi filter banks, such as WeSpeaker's or CAM++."""

    def __init__(self, checkpoint: Checkpoint, runtime: Runtime) -> None:
        [name] = checkpoint.weight_names
        # Its operators are too small to share among threads, so the spans are shared instead.
        self._graph = OnnxModel(checkpoint, name, threads=1)
        self._team = ThreadTeam(runtime.cores)
        shapes = self._graph.input_shapes
        if [shape[2:] for shape in shapes.values()] != [[BINS]]:
            raise SetupError(
                f"{name} in {checkpoint.source} should take one input of [batch, frames, {BINS}] "
                f"filter banks, not {shapes}"
            )
        self._is_wespeaker = _WESPEAKER_INPUT in shapes
        [(batch, *_)] = shapes.values()
        self._batch_size = 1 if isinstance(batch, int) else _GRAPH_BATCH_SPANS

    def __call__(self, spans: Sequence[Floats]) -> Floats:
        """An utterance's spans are equally long, so they are batched with no padding."""
        runs = (list(run) for _, run in itertools.groupby(map(self._fbank, spans), len))
        size = self._batch_size
        batches = (np.stack(run[at : at + size]) for run in runs for at in range(0, len(run), size))
        return np.concatenate(self._team.map(self._embed, batches))

    def _embed(self, fbanks: Floats) -> Floats:
        """[spans, frames, bins] -> [spans, width]"""
        centred = fbanks - fbanks.mean(axis=1, keepdims=True)
        return self._graph.run_batch(centred).reshape(len(fbanks), -1)

    def _fbank(self, span: Floats) -> Floats:
        """Match the features that each toolkit trains its models on."""
        if self._is_wespeaker:
            return kaldi_fbank(span * _FULL_SCALE, "hamming")
        return kaldi_fbank(span)
