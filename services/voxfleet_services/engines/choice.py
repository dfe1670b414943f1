from voxfleet_services.engines.factory import engine_name  # SHIM

__all__ = ["engine_name"]  # SHIM
