# ruff: noqa  # SHIM
from voxfleet_gateway.tts.frontend.languages import STOP_WORDS as STOP_WORDS  # SHIM

__all__ = ["STOP_WORDS"]  # SHIM
