"""Picks a device and checks it against the machine, without loading a framework."""

import ctypes
import importlib.util

from voxfleet_shared.errors import SetupError


def gpu_index(device: str) -> int:
    return int(device.partition(":")[2] or 0)


def choose_device(configured: str | None) -> str:
    """Unless told otherwise, use a GPU if there is one and the vllm extra has its libraries."""
    if not configured:
        return "cuda" if importlib.util.find_spec("vllm") and _gpu_count() else "cpu"
    if configured != "cpu" and gpu_index(configured) >= (count := _gpu_count()):
        raise SetupError(
            f"device '{configured}' is not available: this machine shows {count} CUDA devices; "
            "use device 'cpu' or the cpu profile"
        )
    return configured


def _gpu_count() -> int:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int()
    failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return 0 if failed else count.value
