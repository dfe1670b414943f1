# ruff: noqa  # SHIM
from voxfleet_gateway.jobs.speech import estimate_disk_bytes as room_for  # SHIM

__all__ = ["room_for"]  # SHIM
