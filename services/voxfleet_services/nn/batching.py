"""Batches inputs of different lengths: which go together, and how they are padded and masked."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F  # noqa: N812
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from voxfleet_services.nn.cuda_graphs import (
    BatchShape,
    GraphedForward,
    Shapes,
    batch_buckets,
    length_buckets,
)
from voxfleet_services.nn.loading import to_device
from voxfleet_services.runtime import Runtime


@dataclass(frozen=True)
class BatchLimits:
    frames: int
    """The limit for a whole batch, padding included. It bounds the memory of the activations."""
    padding: int
    """The limit on one input's padding. More would cost more than another forward pass."""


def batch_by_length(lengths: Sequence[int], limits: BatchLimits) -> list[list[int]]:
    """Group the indices of similar lengths. An input that exceeds the limit runs alone."""
    groups: list[list[int]] = []
    for index in sorted(range(len(lengths)), key=lambda each: -lengths[each]):
        batch = groups[-1] if groups else []
        longest = lengths[batch[0]] if batch else 0
        fits = (len(batch) + 1) * longest <= limits.frames
        if batch and fits and longest - lengths[index] <= limits.padding:
            batch.append(index)
        else:
            groups.append([index])
    return groups


class BatchedLayers:
    """Runs sequences of different lengths through an encoder's layers as one padded batch."""

    def __init__(
        self, attend: Callable[..., Tensor], positions: int, width: int, always_full: bool = False
    ) -> None:
        """`attend` takes [batch, up to `positions`, width], and a score bias to mask padding."""
        self._attend = GraphedForward(attend)
        self._max_positions = positions
        self._width = width
        self._always_full = always_full

    def capture(self, runtime: Runtime, dtype: torch.dtype) -> None:
        longest = self._max_positions
        lengths = [longest] if self._always_full else length_buckets(longest)
        shapes = {bucket: self._shapes(bucket) for bucket in batch_buckets(lengths)}
        self._attend.capture(runtime, dtype, shapes)

    def __call__(self, inputs: list[Tensor], keys: Sequence[int]) -> Tensor:
        """Only the first `keys` positions of each input are attended to. The result is padded."""
        batch = pad_sequence(inputs, batch_first=True)
        rows, positions, _ = batch.shape
        if bucket := self._attend.bucket(rows, positions):
            batch = F.pad(batch, (0, 0, 0, bucket.positions - positions, 0, bucket.rows - rows))
            keys = [*keys, *[bucket.positions] * (bucket.rows - rows)]
        # The fastest kernels take no bias, but a graph cannot check whether it needs one.
        if min(keys) < batch.shape[1] or (bucket and not self._always_full):
            return self._attend(batch, _padding_mask(batch, keys))[:rows]
        return self._attend(batch)[:rows]

    def _shapes(self, size: BatchShape) -> Shapes:
        batch, bias = (*size, self._width), (size.rows, 1, 1, size.positions)
        return (batch,) if self._always_full else (batch, bias)


def _padding_mask(batch: Tensor, keys: Sequence[int]) -> Tensor:
    lengths = to_device(np.array(keys), batch.device)[:, None, None, None]
    is_padding = torch.arange(batch.shape[1], device=batch.device) >= lengths
    return torch.zeros_like(is_padding, dtype=batch.dtype).masked_fill_(is_padding, -torch.inf)
