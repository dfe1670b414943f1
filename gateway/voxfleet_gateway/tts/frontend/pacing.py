# ruff: noqa  # SHIM
from voxfleet_gateway.tts.frontend.chunker import Pacer as Pacer  # SHIM

__all__ = ["Pacer"]  # SHIM
