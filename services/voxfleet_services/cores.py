# ruff: noqa  # SHIM
from voxfleet_services.runtime.cpu import Cores  # SHIM
from voxfleet_services.runtime.cpu import LOW_PRIORITY as GIVING_WAY  # SHIM
from voxfleet_services.runtime.cpu import usable_cores  # SHIM

__all__ = ["Cores", "GIVING_WAY", "usable_cores"]  # fmt: skip  # SHIM
