"""The base class of the audio towers that feed an LLM.

A tower splits a clip into chunks, encodes them independently and concatenates their tokens. Only
the transformer layers, which are nearly all of the work, run as a batch. The steps before and after
them see one unpadded chunk, so other inputs in the batch cannot affect a result.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F  # noqa: N812
from torch import Tensor

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.family import AudioClip
from voxfleet_services.nn.batching import BatchedLayers, BatchLimits, batch_by_length
from voxfleet_services.nn.config import FRAMES_PER_SECOND
from voxfleet_services.nn.loading import N, choose_accurate_dtype, load_network, to_device, to_host
from voxfleet_services.nn.logmel import LogMel
from voxfleet_services.runtime import Runtime
from voxfleet_shared.errors import InvalidRequestError
from voxfleet_shared.messages import SAMPLE_RATE
from voxfleet_shared.tensor_format import Tensors

_CPU_LIMITS = BatchLimits(frames=60 * FRAMES_PER_SECOND, padding=2 * FRAMES_PER_SECOND)
_GPU_LIMITS = BatchLimits(frames=480 * FRAMES_PER_SECOND, padding=5 * FRAMES_PER_SECOND)


@dataclass(frozen=True, eq=False)
class MelChunk:
    mel: Tensor
    """[bins, frames]"""
    tokens: int
    keys: int | None = None
    """How many of its positions are attended to, if not all."""


class ChunkedTower(ABC):
    _layers: BatchedLayers

    def __init__(self, runtime: Runtime, mel_bins: int) -> None:
        self._runtime = runtime
        self._dtype = choose_accurate_dtype(runtime)
        self._precision: torch.dtype = getattr(torch, self._dtype)
        self._log_mel = LogMel(mel_bins).to(runtime.device)
        self._limits = _CPU_LIMITS if runtime.on_cpu else _GPU_LIMITS
        self.batch_size = runtime.batch_size or (4 if runtime.on_cpu else 16)
        self.variant: str = self._dtype

    @abstractmethod
    def _split_chunks(self, samples: Tensor) -> Iterator[MelChunk]: ...

    @abstractmethod
    def _embed(self, chunk: MelChunk) -> Tensor:
        """The first layer's input, [positions, width]."""

    @abstractmethod
    def _project(self, states: Tensor) -> Tensor:
        """[positions, width] -> [at least the chunk's tokens, the decoder's width]"""

    def warm_up(self) -> None:
        self._layers.capture(self._runtime, self._precision)
        self.encode([AudioClip(np.zeros(SAMPLE_RATE, np.float32))])

    @torch.inference_mode()
    def encode(self, clips: Sequence[AudioClip]) -> list[Tensors]:
        if not all(len(clip.samples) for clip in clips):
            raise InvalidRequestError("the audio is empty", code="invalid_audio")
        self._runtime.between_steps()
        device = self._runtime.device
        by_clip = [list(self._split_chunks(to_device(clip.samples, device))) for clip in clips]
        rows = self._encode_chunks(list(itertools.chain.from_iterable(by_clip)))
        joined = [torch.cat([rows[chunk] for chunk in chunks]).float() for chunks in by_clip]
        return [{"embeddings": each} for each in to_host(joined)]

    def _encode_chunks(self, chunks: Sequence[MelChunk]) -> dict[MelChunk, Tensor]:
        rows: dict[MelChunk, Tensor] = {}
        for members in batch_by_length([chunk.mel.shape[1] for chunk in chunks], self._limits):
            rows |= self._encode_batch([chunks[index] for index in members])
        return rows

    def _encode_batch(self, chunks: Sequence[MelChunk]) -> dict[MelChunk, Tensor]:
        inputs = [self._embed(chunk) for chunk in chunks]
        keys = [chunk.keys or len(x) for chunk, x in zip(chunks, inputs, strict=True)]
        return {
            chunk: self._project(states[: len(x)])[: chunk.tokens]
            for chunk, x, states in zip(chunks, inputs, self._layers(inputs, keys), strict=True)
        }

    def _mel(self, samples: Tensor, frames: int, keep: int | None = None) -> Tensor:
        """Computed in float32, whatever the network's precision."""
        mel: Tensor = self._log_mel(samples, frames, keep)
        return mel.to(self._precision)

    def _load(self, build: Callable[[], N], checkpoint: Checkpoint, prefix: str) -> N:
        return load_network(build, checkpoint, prefix, self._runtime, self._dtype)


def stack_rows(rows: Tensor, size: int) -> Tensor:
    """[rows, width] -> [groups, size, width], the last group filled with zeros."""
    return F.pad(rows, (0, 0, 0, -len(rows) % size)).reshape(-1, size, rows.shape[1])
