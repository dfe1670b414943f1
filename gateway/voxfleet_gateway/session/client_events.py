from voxfleet_gateway.schemas.realtime_events import ClientEvent  # SHIM

__all__ = ["ClientEvent"]  # SHIM
