# ruff: noqa  # SHIM
from voxfleet_services.checkpoint.hub import RefusedError  # SHIM
from voxfleet_services.checkpoint.hub import UnreachableError  # SHIM
from voxfleet_services.checkpoint.hub import add_file  # SHIM
from voxfleet_services.checkpoint.hub import repair  # SHIM

__all__ = ["RefusedError", "UnreachableError", "add_file", "repair"]  # fmt: skip  # SHIM
