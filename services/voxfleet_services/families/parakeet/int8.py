"""Parakeet in int8, the default on a CPU. Once exported, it runs without torch."""

from pathlib import Path

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.nn.onnx_model import ExportedNetwork, export_once

_FORMAT = 1


def load_exported(checkpoint: Checkpoint, name: str, threads: int) -> ExportedNetwork:
    return ExportedNetwork(exported_networks(checkpoint) / f"{name}.onnx", threads)


def exported_networks(checkpoint: Checkpoint) -> Path:
    return export_once(checkpoint, f"onnx-int8-{_FORMAT}", _export)


def _export(checkpoint: Checkpoint, folder: Path) -> None:
    from voxfleet_services.families.parakeet.pytorch import export_networks

    export_networks(checkpoint, folder)
