from voxfleet_services.nn.cpu_kernels import pack_linears  # SHIM
from voxfleet_services.nn.cpu_kernels import prefers_onednn as suits  # SHIM

__all__ = ["pack_linears", "suits"]  # SHIM
