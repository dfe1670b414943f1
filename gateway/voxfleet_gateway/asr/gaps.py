from voxfleet_gateway.asr.transcript import Gap  # SHIM
from voxfleet_gateway.asr.transcript import GapCause as Cause  # SHIM

__all__ = ["Cause", "Gap"]  # SHIM
