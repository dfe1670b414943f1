"""onnx-asr with Parakeet's weights in int8: a plain ONNX Runtime pipeline, on every core."""

import contextlib
import functools
import importlib.util
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.transcription.comparison import Case, System
from tests.support.peer import Peer, start_peer, timed_map
from voxfleet_gateway.audio.decoding import Recording
from voxfleet_gateway.audio.samples import Samples
from voxfleet_services.runtime.cpu import usable_cores

_RATE = 16_000


def onnx_asr(source: str) -> contextlib.AbstractContextManager[Peer]:
    return start_peer(source, _export, _transcribe)


def onnx_asr_settings(peer: Peer, case: Case) -> dict[str, System]:
    """The fastest first. A batch is padded to its longest clip, which costs more than it saves."""
    settings: dict[str, dict[str, Any]] = {"default": {}}
    if case.concurrency > 1:
        workers = min(usable_cores(), case.concurrency)
        settings = {"a thread a core": {"workers": workers}, "batched": {"batch": case.concurrency}}
    if case.recordings == "long":
        settings = {"VAD, unbatched": {"vad": {"batch_size": 1}}, "VAD": {"vad": {}}}
    return {name: functools.partial(peer.transcribe_all, **it) for name, it in settings.items()}


def _export(source: Path, folder: Path) -> None:
    from benchmarks.transcription.onnx_export import export  # The peer's process needs no torch.

    export(source, folder)


def _session(threads: int) -> dict[str, Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads  # Its default ignores a container's quota.
    return {"sess_options": options, "providers": ["CPUExecutionProvider"]}


@functools.cache
def _model(folder: Path, workers: int) -> Any:
    from onnx_asr import load_model
    from threadpoolctl import threadpool_limits

    threadpool_limits(1, "blas")  # After the spectrogram, NumPy's would spin beside the encoder.
    session = _session(usable_cores() // workers)
    return load_model("nemo-conformer-tdt", folder, quantization="int8", **session)


@functools.cache
def _vad() -> Any:
    from onnx_asr import load_vad

    package = Path(importlib.util.find_spec("silero_vad").origin).parent
    return load_vad("silero", package / "data", **_session(1))


def _samples(path: Path) -> Samples:
    with path.open("rb") as file:
        return np.concatenate(list(Recording(file).blocks(_RATE)))


def _transcribe(
    folder: Path,
    paths: Sequence[Path],
    workers: int,
    batch: int = 1,
    vad: dict[str, Any] | None = None,
) -> tuple[list[str], float]:
    """It reads only WAV, so it is given samples, and is not timed for decoding them."""
    model = _model(folder, workers)
    model = model if vad is None else model.with_vad(_vad(), **vad)

    def texts_of(clips: list[Samples]) -> list[str]:
        results = model.recognize(clips)
        return results if vad is None else [" ".join(it.text for it in each) for each in results]

    batches = [[*map(_samples, paths[at : at + batch])] for at in range(0, len(paths), batch)]
    texts, seconds = timed_map(texts_of, batches, workers)
    return [*itertools.chain(*texts)], seconds
