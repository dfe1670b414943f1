"""Exports that fail on demand. An export's process imports this module, so it is a light one."""

import os
import signal
import sys
import time
from pathlib import Path

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.nn.onnx_model import export_once
from voxfleet_shared.errors import SetupError


def misbehave(checkpoint, folder):
    """The checkpoint's name says how."""
    (folder / "half.onnx").touch()
    match checkpoint.source:
        case "refused":
            raise SetupError("it lacks a tensor")
        case "broken":
            raise ValueError("no such operator\nAdvice follows.")
        case "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        case "slow":
            time.sleep(600)


def export(folder, behaviour):
    (folder / "config.json").write_text("{}")
    from tests.support.exports import misbehave  # By that name, even when this is __main__.

    return export_once(Checkpoint(folder, behaviour, folder), "int8", misbehave)


if __name__ == "__main__":
    export(Path(sys.argv[1]), "slow")
