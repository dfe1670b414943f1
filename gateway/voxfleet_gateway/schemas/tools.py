from voxfleet_gateway.schemas.chat import select_tools as offered  # SHIM

__all__ = ["offered"]  # SHIM
