from voxfleet_gateway.schemas.realtime_options import SessionOptions as Options  # SHIM

__all__ = ["Options"]  # SHIM
