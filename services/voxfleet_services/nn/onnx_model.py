"""Runs one of a checkpoint's ONNX models on the CPU. This module does not need torch."""

from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.runtime import Runtime
from voxfleet_shared.errors import SetupError


class OnnxModel:
    def __init__(self, checkpoint: Checkpoint, name: str, runtime: Runtime) -> None:
        if not checkpoint.has(name):
            raise SetupError(f"{checkpoint.source} lacks the file {name}")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = runtime.cores.max_threads
        # The thread count cannot drop when other workers are busy, so idle threads must not spin.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self._session = onnxruntime.InferenceSession(
                checkpoint.folder / name, options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # onnxruntime's errors have no narrower base.
            reason = str(error).partition("\n")[0]
            raise SetupError(f"cannot read {name} in {checkpoint.source}: {reason}") from None

    @property
    def input_shapes(self) -> dict[str, list[int | str | None]]:
        return {slot.name: slot.shape for slot in self._session.get_inputs()}

    def run(self, *inputs: NDArray[Any]) -> NDArray[Any]:
        """Run a batch of one. Inputs are positional, because exports differ in their names."""
        slots = zip(self._session.get_inputs(), inputs, strict=True)
        outputs = self._session.run(None, {slot.name: value[None] for slot, value in slots})
        return np.ravel(outputs[0])
