# ruff: noqa  # SHIM
from voxfleet_gateway.backend import TIME_TO_FIRST_AUDIO as AUDIO  # SHIM
from voxfleet_gateway.backend import FirstOutputTimer as FirstOutput  # SHIM
from voxfleet_gateway.backend import TIME_TO_FIRST_TOKEN as TOKEN  # SHIM

__all__ = ["AUDIO", "FirstOutput", "TOKEN"]  # SHIM
