"""Runs ONNX models on the CPU: a checkpoint's own, and int8 exports of our PyTorch networks.

This module does not need torch.
"""

import tempfile
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.nn.export_process import Export, run_export
from voxfleet_services.runtime import Runtime
from voxfleet_services.runtime.cpu import LOW_PRIORITY, Cores
from voxfleet_shared.errors import SetupError

if TYPE_CHECKING:
    import onnx_ir
    import onnxruntime

Array = NDArray[Any]
Network = Callable[..., list[Array]]
"""Takes arrays, and gives its outputs."""

MAX_STREAMS = 2
"""Two calls on half the cores each are faster than one after the other on all of them."""
SPIN_US = 300
"""An idle thread stays awake for the next operator, if its session runs only on free cores."""


class OnnxModel:
    def __init__(self, checkpoint: Checkpoint, name: str, threads: int = 1) -> None:
        if not checkpoint.has(name):
            raise SetupError(f"{checkpoint.source} lacks the file {name}")
        try:
            self._session = open_session(checkpoint.folder / name, threads)
        except Exception as error:  # onnxruntime's errors have no narrower base.
            reason = str(error).partition("\n")[0]
            raise SetupError(f"cannot read {name} in {checkpoint.source}: {reason}") from None

    @property
    def input_shapes(self) -> dict[str, list[int | str | None]]:
        return {slot.name: slot.shape for slot in self._session.get_inputs()}

    def run(self, *inputs: Array) -> Array:
        """Run a batch of one, and flatten its output."""
        return np.ravel(self.run_batch(*(each[None] for each in inputs)))

    def run_batch(self, *inputs: Array) -> Array:
        """Inputs are positional, because exports differ in their names."""
        slots = zip(self._session.get_inputs(), inputs, strict=True)
        outputs: list[Array] = self._session.run(None, {slot.name: value for slot, value in slots})
        return outputs[0]


class ExportedNetwork:
    """Runs a graph from `onnx_export`. Up to `MAX_STREAMS` threads may call it at once.

    A session's threads wait for each other at every operator, so with more threads than free cores
    it is slower than with one. Their number is fixed, so there are sessions for all the cores and
    for half of them, which map the same weights, and each stage of a graph takes those that fit.
    """

    def __init__(self, path: Path, cores: Cores) -> None:
        paths = [path, *sorted(path.parent.glob(f"{path.stem}.*.onnx"))]
        self._single = [open_session(each, 1) for each in paths]

        def sessions(threads: int) -> "list[onnxruntime.InferenceSession]":
            return (
                [open_session(each, threads, SPIN_US) for each in paths]
                if threads > 1
                else self._single
            )

        self._whole = sessions(cores.max_threads)
        self._free_halves = [sessions(cores.max_threads // 2) for _ in range(MAX_STREAMS)]
        self._names = [[slot.name for slot in each.get_inputs()] for each in self._single]
        self._cores = cores

    def __call__(self, *inputs: Array) -> list[Array]:
        # A session's other threads have normal priority, so a low-priority call uses none.
        if LOW_PRIORITY.get() or self._whole is self._single:
            return self._run(inputs, lambda: self._single)
        half = self._free_halves.pop()
        try:
            return self._run(inputs, lambda: self._whole if self._is_alone() else half)
        finally:
            self._free_halves.append(half)

    def _is_alone(self) -> bool:
        is_only_call = len(self._free_halves) == MAX_STREAMS - 1
        return is_only_call and self._cores.share() == self._cores.max_threads

    def _run(
        self, inputs: Sequence[Array], choose: "Callable[[], list[onnxruntime.InferenceSession]]"
    ) -> list[Array]:
        outputs: list[Array] = []
        for stage, names in enumerate(self._names):
            outputs = choose()[stage].run(None, dict(zip(names, [*inputs, *outputs], strict=True)))
        return outputs


def uses_int8(runtime: Runtime) -> bool:
    return runtime.on_cpu and runtime.dtype in ("auto", "int8")


def export_once(checkpoint: Checkpoint, name: str, export: Export) -> Path:
    """The cached folder that `export` fills. Change `name` whenever its contents change."""
    return checkpoint.derived(name, partial(run_export, export, checkpoint))


def save_packed(model: "onnx_ir.Model", path: Path) -> None:
    """Store the weights as the kernels read them too, so that sessions map them and share them."""
    import onnx_ir
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # The highest level would tie the graph to this processor.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path)
    weights = path.with_suffix(".weights").name
    options.add_session_config_entry(
        "session.optimized_model_external_initializers_file_name", weights
    )
    options.add_session_config_entry("session.save_external_prepacked_constant_initializers", "1")
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        onnx_ir.save(model, unpacked := Path(scratch, "model.onnx"), external_data="weights")
        onnxruntime.InferenceSession(unpacked, options, providers=["CPUExecutionProvider"])


def open_session(
    path: Path, threads: int, spin_us: int = 0, arena: bool = True
) -> "onnxruntime.InferenceSession":
    """An `arena` saves time in allocation, but keeps the largest input's memory until idle."""
    import onnxruntime  # A GPU's networks load without it.

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.spin_duration_us", str(spin_us))
    options.enable_cpu_mem_arena = arena
    if arena:
        share_arena()
        options.add_session_config_entry("session.use_env_allocators", "1")
    options.enable_mem_pattern = False  # It would keep a plan for every length of input.
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


@cache
def share_arena() -> None:
    """Otherwise each session keeps the memory of its largest input."""
    import onnxruntime

    kind = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    memory = onnxruntime.OrtMemoryInfo("Cpu", kind, 0, onnxruntime.OrtMemType.DEFAULT)
    onnxruntime.create_and_register_allocator(memory, onnxruntime.OrtArenaCfg({}))


def shrink_arena() -> None:
    """Free the shared arena's unused blocks. ONNX Runtime does that only at the end of a run."""
    if share_arena.cache_info().currsize:
        import onnxruntime.datasets

        options = onnxruntime.RunOptions()
        options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
        trivial = open_session(Path(onnxruntime.datasets.get_example("mul_1.onnx")), threads=1)
        trivial.run(None, {"X": np.zeros((3, 2), np.float32)}, options)
