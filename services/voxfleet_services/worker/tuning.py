# ruff: noqa  # SHIM
from voxfleet_services.runtime.cpu import tune_allocator  # SHIM
from voxfleet_services.runtime.cpu import tune_process  # SHIM

__all__ = ["tune_allocator", "tune_process"]  # fmt: skip  # SHIM
