# ruff: noqa  # SHIM
from voxfleet.load.generator import Workload  # SHIM

__all__ = ["Workload"]  # fmt: skip  # SHIM
