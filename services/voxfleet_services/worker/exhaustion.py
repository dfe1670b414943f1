# ruff: noqa  # SHIM
from voxfleet_services.worker.loop import is_out_of_memory  # SHIM

__all__ = ["is_out_of_memory"]  # fmt: skip  # SHIM
