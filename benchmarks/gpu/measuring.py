"""Gives both paths of a stage the same requests, and compares their times and their output."""

import gc
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from benchmarks.gpu.sizes import Config, tiny_config
from voxfleet_services.runtime import Runtime
from voxfleet_services.runtime.cpu import Cores, tune_process
from voxfleet_shared.config import Dtype

_SECONDS, _TINY_SECONDS = (3, 12), (0.2, 0.5)
_TOLERANCE, _FLOAT32_TOLERANCE = 0.05, 1e-3
_TIME_BUDGET_S = 3
"""No round starts once the timed ones have taken this long, which bounds the whole run."""


@dataclass(frozen=True)
class Setup:
    config: Config
    folder: Path
    """For the stage's own files."""
    runtime: Runtime
    eager: bool


@dataclass(frozen=True)
class LoadedStage:
    variant: str
    request: Callable[[np.random.Generator, float], Any]
    """Makes up one, for speech of so many seconds."""
    serve: Callable[[Sequence[Any]], list[NDArray[Any]]]
    """From the host's memory to the host's memory, so that the device has been waited for."""


@dataclass(frozen=True)
class Stage:
    name: str
    config: Config
    load: Callable[[Setup], AbstractContextManager[LoadedStage]]
    dtype: Dtype = "auto"
    needs: str | None = None
    """A module that a bare GPU host lacks."""
    needs_gpu: bool = False

    def missing_requirement(self, device: str) -> str | None:
        if self.needs and not find_spec(self.needs):
            return self.needs
        return "a GPU" if self.needs_gpu and device == "cpu" else None


@dataclass(frozen=True)
class Options:
    device: str
    tiny: bool
    requests: tuple[int, ...]
    rounds: int


@dataclass(frozen=True)
class Comparison:
    requests: int
    eager_s: float
    fast_s: float
    error: float
    """The largest relative distance between one request's two outputs."""


@dataclass(frozen=True)
class Result:
    variant: str
    comparisons: list[Comparison]
    peak_gb: float
    """What PyTorch reserved in this process for the fast path."""

    @property
    def tolerance(self) -> float:
        return _FLOAT32_TOLERANCE if "float32" in self.variant else _TOLERANCE


@dataclass(frozen=True)
class _Run:
    seconds: float
    outputs: list[NDArray[Any]]
    """Of every round. The slower path may have had fewer."""


def measure(stage: Stage, options: Options) -> Result:
    tune_process()
    with tempfile.TemporaryDirectory() as folder:
        # The fast path goes first, so that the peak is its own.
        variant, fast = _run_path(stage, options, Path(folder), eager=False)
        peak = torch.cuda.max_memory_reserved(options.device) if options.device != "cpu" else 0
        gc.collect()
        _, eager = _run_path(stage, options, Path(folder), eager=True)
    comparisons = [
        Comparison(count, slow.seconds, quick.seconds, _difference(quick, slow))
        for count, slow, quick in zip(options.requests, eager, fast, strict=True)
    ]
    return Result(variant, comparisons, peak / 2**30)


def _difference(fast: _Run, eager: _Run) -> float:
    shared = min(len(fast.outputs), len(eager.outputs))
    return distance(fast.outputs[:shared], eager.outputs[:shared])


def distance(found: Iterable[NDArray[Any]], expected: Iterable[NDArray[Any]]) -> float:
    """Not a number, if any value is not."""
    pairs = ((a.astype(float), b.astype(float)) for a, b in zip(found, expected, strict=True))
    return float(np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs]))


def _run_path(stage: Stage, options: Options, folder: Path, eager: bool) -> tuple[str, list[_Run]]:
    batch_size = 1 if eager else max(options.requests)
    runtime = Runtime(
        options.device,
        stage.dtype,
        fast_path=False,
        cuda_graphs=not eager,
        batch_size=batch_size,
        cores=Cores(1 if options.tiny else None),
    )
    config = tiny_config(stage.config) if options.tiny else stage.config
    with stage.load(Setup(config, folder, runtime, eager)) as loaded:
        return loaded.variant, [_run(loaded, n, batch_size, options) for n in options.requests]


def _run(loaded: LoadedStage, count: int, batch_size: int, options: Options) -> _Run:
    """Each round has new requests, so that no cache helps. The first is not timed."""
    # The lengths stay, or the path that runs first would pay for choosing each one's kernels.
    shortest, longest = _TINY_SECONDS if options.tiny else _SECONDS
    lengths = shortest + (longest - shortest) * (np.arange(count) + 0.5) / count
    times, outputs = [], []
    for number in range(1 + options.rounds):
        random = np.random.default_rng([count, number])
        requests = [loaded.request(random, seconds) for seconds in lengths]
        batches = [requests[at : at + batch_size] for at in range(0, count, batch_size)]
        started = time.perf_counter()
        served = [output for batch in batches for output in loaded.serve(batch)]
        times.append(time.perf_counter() - started)
        if len(served) != count:
            raise RuntimeError(f"{count} requests gave {len(served)} outputs")
        # Kept as they are, they would hold pinned memory that a worker uses again.
        outputs += [output.copy() for output in served]
        del served
        if sum(times[1:]) >= _TIME_BUDGET_S:
            break
    return _Run(statistics.median(times[1:]), outputs)
