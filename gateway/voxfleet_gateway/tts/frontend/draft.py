# ruff: noqa  # SHIM
from voxfleet_gateway.tts.frontend.aligned_text import SPAN_START as SAID  # SHIM

__all__ = ["SAID"]  # SHIM
