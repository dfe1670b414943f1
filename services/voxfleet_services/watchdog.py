# ruff: noqa  # SHIM
from voxfleet_services.runtime.watchdog import Heartbeat  # SHIM
from voxfleet_services.runtime.watchdog import Watchdog  # SHIM
from voxfleet_services.runtime.watchdog import with_watchdog as watched  # SHIM

__all__ = ["Heartbeat", "Watchdog", "watched"]  # fmt: skip  # SHIM
