# ruff: noqa  # SHIM
from voxfleet_gateway.tts.frontend.splitting import width_of as width_of  # SHIM

__all__ = ["width_of"]  # SHIM
