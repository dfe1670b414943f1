# ruff: noqa  # SHIM
from voxfleet_services.provisioning.preflight import CUDA_CONTEXT_GB  # SHIM
from voxfleet_services.provisioning.preflight import check_fit  # SHIM
from voxfleet_services.provisioning.preflight import gpu_shares  # SHIM

__all__ = ["CUDA_CONTEXT_GB", "check_fit", "gpu_shares"]  # fmt: skip  # SHIM
