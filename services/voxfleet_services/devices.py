"""Picks a device and checks it against the machine, without loading a framework."""

import ctypes
import importlib.util

from voxfleet_shared.errors import SetupError


def gpu_index(device: str) -> int:
    return int(device.partition(":")[2] or 0)


def choose_device(configured: str | None) -> str:
    """Unless told otherwise, use a GPU if there is one and the vllm extra has its libraries."""
    if not configured:
        return "cuda" if importlib.util.find_spec("vllm") and gpu_count() else "cpu"
    if configured != "cpu" and gpu_index(configured) >= (count := gpu_count()):
        raise SetupError(
            f"device '{configured}' is not available: this machine shows {count} CUDA devices; "
            "use device 'cpu' or the cpu profile"
        )
    return configured


def gpu_memory_gb(device: str) -> float:
    """All of a card's memory, in GiB. Asking takes none of it."""
    card, size = ctypes.c_int(), ctypes.c_size_t()
    if (
        not (driver := _driver())
        or driver.cuDeviceGet(ctypes.byref(card), gpu_index(device))
        or driver.cuDeviceTotalMem_v2(ctypes.byref(size), card)
    ):
        raise SetupError(f"device '{device}' is not available: the CUDA driver does not show it")
    return size.value / 2**30


def gpu_count() -> int:
    driver, count = _driver(), ctypes.c_int()
    return count.value if driver and not driver.cuDeviceGetCount(ctypes.byref(count)) else 0


def _driver() -> ctypes.CDLL | None:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    return None if driver.cuInit(0) else driver


def cpu_has_bfloat16() -> bool:
    """This one loads PyTorch."""
    import torch

    processor = torch.cpu.get_capabilities()
    return bool(processor.get("amx_bf16") or processor.get("avx512_bf16"))
