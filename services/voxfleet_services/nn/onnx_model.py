"""Runs ONNX models on the CPU: a checkpoint's own, and int8 exports of our PyTorch networks.

This module does not need torch.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.nn.export_process import Export, run_export
from voxfleet_services.runtime import Runtime
from voxfleet_services.runtime.cpu import LOW_PRIORITY
from voxfleet_shared.errors import SetupError

if TYPE_CHECKING:
    import onnxruntime

Array = NDArray[Any]
Network = Callable[..., list[Array]]
"""Takes arrays, and gives its outputs."""

MAX_STREAMS = 4
"""Each holds a window's activations. With more cores than this, the streams share them all."""


class OnnxModel:
    def __init__(self, checkpoint: Checkpoint, name: str, runtime: Runtime) -> None:
        if not checkpoint.has(name):
            raise SetupError(f"{checkpoint.source} lacks the file {name}")
        try:
            self._session = _open_session(checkpoint.folder / name, runtime.cores.max_threads)
        except Exception as error:  # onnxruntime's errors have no narrower base.
            reason = str(error).partition("\n")[0]
            raise SetupError(f"cannot read {name} in {checkpoint.source}: {reason}") from None

    @property
    def input_shapes(self) -> dict[str, list[int | str | None]]:
        return {slot.name: slot.shape for slot in self._session.get_inputs()}

    def run(self, *inputs: Array) -> Array:
        """Run a batch of one. Inputs are positional, because exports differ in their names."""
        slots = zip(self._session.get_inputs(), inputs, strict=True)
        outputs = self._session.run(None, {slot.name: value[None] for slot, value in slots})
        return np.ravel(outputs[0])


class ExportedNetwork:
    """Runs a graph from `onnx_export`. Several threads may call it at once.

    A session's threads are fixed, so there are two sessions, which map the same weights. A lone
    call is spread over every core. With a call for each core, each keeps to its own thread, and
    none waits for another. So does a low-priority call, as the other threads' priority is normal.
    """

    def __init__(self, path: Path, threads: int) -> None:
        self._threads = threads
        self._sessions = {count: _open_session(path, count) for count in {1, threads}}
        self._names = [slot.name for slot in self._sessions[1].get_inputs()]
        self._calls: set[object] = set()

    def __call__(self, *inputs: Array) -> list[Array]:
        self._calls.add(call := object())
        try:
            is_narrow = len(self._calls) >= self._threads or LOW_PRIORITY.get()
            session = self._sessions[1 if is_narrow else self._threads]
            outputs: list[Array] = session.run(None, dict(zip(self._names, inputs, strict=True)))
            return outputs
        finally:
            self._calls.remove(call)


def uses_int8(runtime: Runtime) -> bool:
    return runtime.on_cpu and runtime.dtype in ("auto", "int8")


def export_once(checkpoint: Checkpoint, name: str, export: Export) -> Path:
    """The cached folder that `export` fills. Change `name` whenever its contents change."""
    return checkpoint.derived(name, partial(run_export, export, checkpoint))


def _open_session(path: Path, threads: int) -> "onnxruntime.InferenceSession":
    import onnxruntime  # A GPU's networks load without it.

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # The thread count cannot drop when other workers are busy, so idle threads must not spin.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
