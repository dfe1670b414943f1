"""faster-whisper with the same weights: int8, greedy, on every core.

It gets a process of its own, with no other runtime's threads beside it, and is timed inside it.
"""

import contextlib
import functools
import gc
import multiprocessing
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from voxfleet_services.provisioning.sources import locate
from voxfleet_services.runtime.cpu import tune_allocator, usable_cores
from voxfleet_shared.config import ModelConfig, Settings


class FasterWhisper:
    def __init__(self, process: ProcessPoolExecutor, folder: Path) -> None:
        self._process = process
        self._folder = folder

    def transcribe_all(
        self, paths: Sequence[Path], workers: int = 1, **options: Any
    ) -> tuple[list[str], float]:
        """The texts, and the seconds that they took. `workers` divide the cores among them."""
        return self._process.submit(_transcribe, self._folder, paths, workers, options).result()


@contextlib.contextmanager
def faster_whisper(source: str) -> Iterator[FasterWhisper]:
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as converter:
        folder = converter.submit(_converted, source).result()
    with ProcessPoolExecutor(1, spawn, tune_allocator) as process:
        yield FasterWhisper(process, folder)


def _converted(source: str) -> Path:
    from ctranslate2.converters import TransformersConverter

    checkpoint = locate(ModelConfig(source=[source]), Settings().cache_dir).checkpoint
    converter = TransformersConverter(str(checkpoint.folder), copy_files=["tokenizer.json"])
    return checkpoint.derived("peer", lambda to: converter.convert(str(to), force=True))


@functools.cache
def _model(folder: Path, workers: int) -> Any:
    from faster_whisper import WhisperModel

    threads = usable_cores() // workers
    return WhisperModel(
        str(folder), "cpu", compute_type="int8", cpu_threads=threads, num_workers=workers
    )


def _transcribe(
    folder: Path, paths: Sequence[Path], workers: int, options: dict[str, Any]
) -> tuple[list[str], float]:
    from faster_whisper import BatchedInferencePipeline

    def text_of(path: Path) -> str:
        segments, _ = model.transcribe(str(path), beam_size=1, temperature=0, **options)
        return "".join(segment.text for segment in segments)

    model = _model(folder, workers)
    model = BatchedInferencePipeline(model) if "batch_size" in options else model
    gc.freeze()  # It collects after each file, and should not pay for what we have imported.
    with ThreadPoolExecutor(workers) as pool:
        started = time.perf_counter()
        return list(pool.map(text_of, paths)), time.perf_counter() - started
