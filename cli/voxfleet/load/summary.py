# ruff: noqa  # SHIM
from voxfleet.load.report import LevelSummary as Summary  # SHIM
from voxfleet.load.report import measure  # SHIM

__all__ = ["Summary", "measure"]  # fmt: skip  # SHIM
