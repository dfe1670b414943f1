from voxfleet_gateway.asr.words import split_segments as segments  # SHIM

__all__ = ["segments"]  # SHIM
