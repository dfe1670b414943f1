"""Picks a device and checks it against the machine, without loading a framework."""

import ctypes
import importlib.util
import re
import uuid
from dataclasses import dataclass
from pathlib import Path

from voxfleet_shared.errors import SetupError

CUBLAS = "libcublas.so.12"
"""CTranslate2 opens it by this name, whichever CUDA PyTorch has."""
_DRIVER = "libcuda.so.1"
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76


@dataclass(frozen=True)
class Gpu:
    name: str
    uuid: uuid.UUID
    """The same in every container, whatever the GPU's index there."""
    memory_gb: float
    """Total memory, in GiB."""
    capability: tuple[int, int]


def gpu_index(device: str) -> int:
    return int(device.partition(":")[2] or 0)


def choose_device(configured: str | None) -> str:
    """Default to a GPU if there is one and the vllm extra has installed its libraries."""
    if not configured:
        return "cuda" if importlib.util.find_spec("vllm") and gpu_count() else "cpu"
    if configured != "cpu":
        describe_gpu(configured)
    return configured


def describe_gpu(device: str) -> Gpu:
    """Query the driver, which allocates no GPU memory."""
    handle, size = ctypes.c_int(), ctypes.c_size_t()
    name, identity = ctypes.create_string_buffer(256), ctypes.create_string_buffer(16)
    major, minor = ctypes.c_int(), ctypes.c_int()
    if (
        not (driver := _init_driver())
        or gpu_index(device) >= gpu_count()
        or driver.cuDeviceGet(ctypes.byref(handle), gpu_index(device))
        or driver.cuDeviceGetName(name, len(name), handle)
        or driver.cuDeviceGetUuid_v2(identity, handle)
        or driver.cuDeviceTotalMem_v2(ctypes.byref(size), handle)
        or driver.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, handle)
        or driver.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, handle)
    ):
        raise SetupError(
            f"device '{device}' is not available: this machine shows {gpu_count()} CUDA devices; "
            "see nvidia-smi and CUDA_VISIBLE_DEVICES, or use device 'cpu' or the cpu profile"
        )
    capability = major.value, minor.value
    return Gpu(name.value.decode(), uuid.UUID(bytes=identity.raw), size.value / 2**30, capability)


def gpu_count() -> int:
    driver, count = _init_driver(), ctypes.c_int()
    return count.value if driver and not driver.cuDeviceGetCount(ctypes.byref(count)) else 0


def driver_cuda_version() -> tuple[int, int] | None:
    """The newest CUDA version that the driver supports, if there is a driver."""
    driver, version = system_library(_DRIVER), ctypes.c_int()
    if not driver or driver.cuDriverGetVersion(ctypes.byref(version)):
        return None
    return version.value // 1000, version.value % 1000 // 10


def _init_driver() -> ctypes.CDLL | None:
    driver = system_library(_DRIVER)
    return driver if driver and not driver.cuInit(0) else None


def system_library(name: str) -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(name)
    except OSError:
        return None


def packaged_cublas() -> list[Path]:
    """The cuBLAS libraries from pip, in load order. The dynamic loader does not search there."""
    spec = importlib.util.find_spec("nvidia")
    roots = (spec and spec.submodule_search_locations) or ()
    names = ("libcublasLt.so.12", CUBLAS)
    paths = (Path(root, "cublas", "lib", name) for root in roots for name in names)
    return [path for path in paths if path.is_file()]


def cpu_has_bfloat16() -> bool:
    """Whether this is an x86 CPU with bfloat16 instructions. Only Linux is asked."""
    try:
        return bool(re.search(r"\b(amx|avx512)_bf16\b", Path("/proc/cpuinfo").read_text()))
    except OSError:
        return False
