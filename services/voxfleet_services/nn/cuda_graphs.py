"""CUDA graphs: a forward pass is captured at a few bucket sizes on loading, and then replayed.

Nothing is captured while serving, so no request waits for a capture and memory use never grows. All
buckets share one buffer for each input and one for the output. The rest of a graph's memory is
scratch, so the graphs of one pool can be replayed in any order.
"""

import logging
import math
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from voxfleet_services.runtime import Runtime

log = logging.getLogger(__name__)

Step = Callable[[], Tensor]
Recorder = Callable[[Step], Step]
"""Returns a replay, which launches the same kernels on the same memory and runs no Python."""

MAX_BATCH_POSITIONS = 4096
"""The limit for a whole batch. A larger one keeps a GPU busy enough to hide kernel launches."""

_ROWS = (1, 2, 3, 4, 6, 8, 12, 16)
_LENGTHS = (64, 96, 128, 192, 256, 384, 512, 768, 1024)
_ALIGNMENT = 16
"""Fused attention copies a score bias whose rows are not aligned, in every layer."""


Shapes = tuple[tuple[int, ...], ...]
"""The shape of each input."""

# One lock for the process, because no memory may be freed while any thread captures. A replay holds
# it only to queue its work, which the default stream, used by all threads, keeps in order.
_LAUNCH_LOCK = threading.Lock()


def recorder_for(runtime: Runtime) -> Recorder | None:
    device = torch.device(runtime.device)
    return CudaRecorder(device) if device.type == "cuda" and runtime.cuda_graphs else None


class CudaRecorder:
    """Its graphs share one memory pool, so they must not run concurrently."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device)
        self._pool = torch.cuda.graph_pool_handle()

    def __call__(self, step: Step) -> Step:
        graph = torch.cuda.CUDAGraph()
        self._stream.wait_stream(torch.cuda.current_stream(self._device))
        # Not `torch.cuda.graph`, which leaves the thread on this stream if the capture fails.
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            step()  # Libraries choose kernels and make workspaces at first use.
            self._stream.synchronize()
            # Other models of this worker may be serving meanwhile, in their own threads.
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                output = step()
            finally:
                graph.capture_end()

        def replay() -> Tensor:
            graph.replay()
            return output

        return replay


class BatchShape(NamedTuple):
    rows: int
    positions: int

    @property
    def area(self) -> int:
        return self.rows * self.positions


def length_buckets(longest: int) -> list[int]:
    last = longest + -longest % _ALIGNMENT
    return [*(length for length in _LENGTHS if length < last), last]


def batch_buckets(lengths: Iterable[int]) -> list[BatchShape]:
    sizes = (BatchShape(rows, length) for length in lengths for rows in _ROWS)
    return [size for size in sizes if size.area <= MAX_BATCH_POSITIONS]


def smallest_bucket(needed: BatchShape, sizes: Iterable[BatchShape]) -> BatchShape | None:
    fitting = (it for it in sizes if it.rows >= needed.rows and it.positions >= needed.positions)
    return min(fitting, key=lambda size: size.area, default=None)


class GraphedForward:
    def __init__(self, forward: Callable[..., Tensor]) -> None:
        """`forward` may not read a tensor's values on the host, nor copy any from there."""
        self._forward = forward
        self._sizes: list[BatchShape] = []
        self._replays: dict[Shapes, Callable[..., Tensor]] = {}

    @torch.inference_mode()
    def capture(
        self, runtime: Runtime, dtype: torch.dtype, inputs: Mapping[BatchShape, Shapes]
    ) -> None:
        """Does nothing without CUDA. If it fails, every size goes on running eagerly."""
        if self._sizes or not inputs or not (record := recorder_for(runtime)):
            return
        # The largest goes first, so that the others fit in the scratch memory that it leaves.
        sizes = sorted(inputs, key=lambda size: -size.area)
        try:
            self._replays = self._capture_all(
                [inputs[size] for size in sizes], record, runtime, dtype
            )
            self._sizes = sizes
        except RuntimeError as error:
            reason = str(error).partition("\n")[0]
            log.warning("running without CUDA graphs, as they could not be captured: %s", reason)
        with _LAUNCH_LOCK:
            torch.cuda.empty_cache()

    def bucket(self, rows: int, positions: int) -> BatchShape | None:
        """The size to pad a batch to, if a graph is large enough for it."""
        return smallest_bucket(BatchShape(rows, positions), self._sizes)

    def __call__(self, *inputs: Tensor) -> Tensor:
        shapes = tuple(tuple(each.shape) for each in inputs)
        return self._replays.get(shapes, self._forward)(*inputs)

    def _capture_all(
        self, buckets: list[Shapes], record: Recorder, runtime: Runtime, dtype: torch.dtype
    ) -> dict[Shapes, Callable[..., Tensor]]:
        buffers = [
            torch.zeros(max(map(math.prod, shapes)), dtype=dtype, device=runtime.device)
            for shapes in zip(*buckets, strict=True)
        ]
        output = self._forward(*map(_view_as, buffers, buckets[0])).flatten().clone()
        return {
            shapes: self._capture_one(list(map(_view_as, buffers, shapes)), output, record)
            for shapes in buckets
        }

    def _capture_one(
        self, static_inputs: Sequence[Tensor], output: Tensor, record: Recorder
    ) -> Callable[..., Tensor]:
        def step() -> Tensor:
            result = self._forward(*static_inputs)
            return _view_as(output, result.shape).copy_(result)

        with _LAUNCH_LOCK:
            launch = record(step)

        @torch.inference_mode()
        def replay(*inputs: Tensor) -> Tensor:
            with _LAUNCH_LOCK:
                for static, value in zip(static_inputs, inputs, strict=True):
                    static.copy_(value)
                return launch().clone()

        return replay


def _view_as(buffer: Tensor, shape: Sequence[int]) -> Tensor:
    return buffer[: math.prod(shape)].view(*shape)
