# ruff: noqa  # SHIM
from voxfleet_gateway.audio.samples import Samples as Samples  # SHIM
from voxfleet_gateway.audio.samples import normalise_gain as levelled  # SHIM
from voxfleet_gateway.audio.samples import frame_rms as loudness  # SHIM

__all__ = ["Samples", "levelled", "loudness"]  # SHIM
