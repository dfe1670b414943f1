# ruff: noqa  # SHIM
from voxfleet_services.runtime.devices import CUBLAS  # SHIM
from voxfleet_services.runtime.devices import Gpu  # SHIM
from voxfleet_services.runtime.devices import cpu_has_bfloat16  # SHIM
from voxfleet_services.runtime.devices import describe_gpu  # SHIM
from voxfleet_services.runtime.devices import gpu_index  # SHIM
from voxfleet_services.runtime.devices import packaged_cublas  # SHIM
from voxfleet_services.runtime.devices import system_library  # SHIM

__all__ = ["CUBLAS", "Gpu", "cpu_has_bfloat16", "describe_gpu", "gpu_index", "packaged_cublas", "system_library"]  # fmt: skip  # SHIM
