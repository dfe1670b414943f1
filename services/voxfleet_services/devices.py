"""Checks a device's name against the machine, without loading a framework."""

import ctypes

from voxfleet_shared.errors import SetupError


def gpu_index(device: str) -> int:
    return int(device.partition(":")[2] or 0)


def check_device(device: str) -> None:
    if device != "cpu" and gpu_index(device) >= (count := _gpu_count()):
        raise SetupError(
            f"device '{device}' is not available: this machine shows {count} CUDA devices; "
            "use device 'cpu' or the cpu profile"
        )


def _gpu_count() -> int:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int()
    failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return 0 if failed else count.value
