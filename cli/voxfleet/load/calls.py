# ruff: noqa  # SHIM
from voxfleet.load.workloads import CallWorkload as Calls  # SHIM

__all__ = ["Calls"]  # fmt: skip  # SHIM
