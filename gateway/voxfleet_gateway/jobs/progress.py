# ruff: noqa  # SHIM
from voxfleet_gateway.jobs.job import ProgressMeter as Meter  # SHIM
from voxfleet_gateway.jobs.records import JobProgress as Progress  # SHIM

__all__ = ["Meter", "Progress"]  # SHIM
