from voxfleet_gateway.api.responses import error_response  # SHIM

__all__ = ["error_response"]  # SHIM
