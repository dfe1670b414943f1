"""Kokoro's cached conversion. `serve` looks for it too, so this imports no Numba."""

from dataclasses import replace
from pathlib import Path

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.kokoro.library import MODEL
from voxfleet_services.nn.onnx_model import export_once
from voxfleet_services.runtime import Runtime
from voxfleet_shared.errors import SetupError


def export(checkpoint: Checkpoint, runtime: Runtime) -> Path:
    if runtime.dtype not in ("auto", "float32"):
        raise SetupError(f"Kokoro runs in float32, not {runtime.dtype}")
    # The digest, which names the conversion, must cover the model.
    return export_once(replace(checkpoint, weight_names=(MODEL,)), "kokoro-3", _convert)


def _convert(checkpoint: Checkpoint, folder: Path) -> None:
    from voxfleet_services.families.kokoro.conversion import convert

    convert(checkpoint.folder / MODEL, folder)
