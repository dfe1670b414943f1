# ruff: noqa  # SHIM
from voxfleet.load.generator import WorkloadKind as Work  # SHIM

__all__ = ["Work"]  # fmt: skip  # SHIM
