from voxfleet_services.nn.cpu_kernels import (
    Int8Linear,  # SHIM
    compact_linear,  # SHIM
    has_int8,  # SHIM
)

__all__ = ["Int8Linear", "compact_linear", "has_int8"]  # SHIM
