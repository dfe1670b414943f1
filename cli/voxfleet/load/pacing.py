# ruff: noqa  # SHIM
from voxfleet.load.generator import FixedConcurrency as Callers  # SHIM

__all__ = ["Callers"]  # fmt: skip  # SHIM
