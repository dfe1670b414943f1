"""Parakeet in int8, the default on a CPU. Once exported, it runs without torch."""

from pathlib import Path

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.nn.onnx_model import ExportedNetwork, export_once
from voxfleet_services.runtime.cpu import Cores

_FORMAT = 2


def load_exported(checkpoint: Checkpoint, name: str, cores: Cores) -> ExportedNetwork:
    return ExportedNetwork(exported_networks(checkpoint) / f"{name}.onnx", cores)


def exported_networks(checkpoint: Checkpoint) -> Path:
    return export_once(checkpoint, f"onnx-int8-{_FORMAT}", _export)


def _export(checkpoint: Checkpoint, folder: Path) -> None:
    from voxfleet_services.families.parakeet.pytorch import export_networks

    export_networks(checkpoint, folder)
