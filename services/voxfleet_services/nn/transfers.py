from voxfleet_services.nn.loading import to_device as upload  # SHIM
from voxfleet_services.nn.loading import to_host as download  # SHIM

__all__ = ["download", "upload"]  # SHIM
