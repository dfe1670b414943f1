"""The arguments and the environment that vLLM is started with. Nothing here needs vLLM."""

import math
import pickle
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from voxfleet_services.devices import Gpu, cpu_has_bfloat16, describe_gpu, gpu_index
from voxfleet_services.engines.engine import LanguageModel
from voxfleet_services.runtime import Runtime
from voxfleet_shared.config import EngineConfig
from voxfleet_shared.errors import SetupError

LOGITS_FUNCTION = "voxfleet_logits_function"
"""The key in `additional_config` for the function's maker, pickled and in hexadecimal."""
_LOGITS_PROCESSOR = "voxfleet_services.engines.vllm.processor:FunctionProcessor"

_CPU_BATCH, _GPU_BATCH = 8, 64
_CPU_CACHE_TOKENS = 8192
_CPU_BLOCK_TOKENS = 128

_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
_DEFAULT_ENVIRONMENT = {
    # Otherwise vLLM aims a socket at a public address to learn its own, and listens there.
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": _LOOPBACK,
    "NCCL_SOCKET_IFNAME": _LOOPBACK,
    "VLLM_NO_USAGE_STATS": "1",
    # A GPU would pick a runner that no CPU can test.
    "VLLM_USE_V2_MODEL_RUNNER": "0",
    # FlashInfer compiles its sampler as the engine starts, and dies without the CUDA toolkit.
    "VLLM_USE_FLASHINFER_SAMPLER": "0",
    # A worker has threads, which a fork would catch holding locks.
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
    "VLLM_LOGGING_LEVEL": "ERROR",
    "VLLM_LOGGING_STREAM": "ext://sys.stderr",
    "TORCH_CPP_LOG_LEVEL": "ERROR",
    "PYTHONWARNINGS": "ignore::FutureWarning,ignore:resource_tracker",
    # vLLM inspects a model with `python -m`, which would import from the working directory.
    "PYTHONSAFEPATH": "1",
}
_DEFAULT_CPU_ENVIRONMENT = {
    # Threads pinned to cores cannot step aside for the other workers.
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    # The model then runs in the core process, not in a third that starts slowly and polls.
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
}


@dataclass(frozen=True)
class Hardware:
    card_gb: float = 0.0
    cpu_has_bfloat16: bool = False

    @classmethod
    def of(cls, runtime: Runtime) -> Self:
        if not runtime.on_cpu:
            return cls(card_gb=describe_gpu(runtime.device).memory_gb)
        return cls(cpu_has_bfloat16=cpu_has_bfloat16())


def engine_arguments(
    model: LanguageModel, config: EngineConfig, runtime: Runtime, hardware: Hardware
) -> dict[str, Any]:
    """The keywords of `AsyncEngineArgs`."""
    arguments: dict[str, Any] = {
        "model": str(model.folder),
        "skip_tokenizer_init": True,
        "trust_remote_code": False,
        "generation_config": "vllm",  # Not the folder's.
        "enable_prompt_embeds": True,
        "enable_prefix_caching": True,
        "disable_log_stats": True,
        "use_tqdm_on_load": False,
        "dtype": _dtype(runtime, hardware),
        "quantization": config.quantization,
        "max_model_len": model.context,
        "max_num_seqs": runtime.batch_size or (_CPU_BATCH if runtime.on_cpu else _GPU_BATCH),
        "tensor_parallel_size": config.tensor_parallel or 1,
        "kv_cache_memory_bytes": math.ceil(config.cache_gb * 2**30) if config.cache_gb else None,
    }
    overrides = {**model.vllm_args, **(config.vllm_args or {})}
    arguments |= overrides
    placed = _on_cpu(arguments, model) if runtime.on_cpu else _on_gpu(arguments, runtime, hardware)
    return arguments | placed | overrides | _with_logits_function(arguments, model)


def engine_environment(
    arguments: Mapping[str, Any], runtime: Runtime, inherited: Mapping[str, str]
) -> dict[str, str]:
    """The variables to set before vLLM is imported. Only an engine's own settings override."""
    defaults = _DEFAULT_ENVIRONMENT | (_DEFAULT_CPU_ENVIRONMENT if runtime.on_cpu else {})
    environment = {name: inherited.get(name) or value for name, value in defaults.items()}
    if runtime.on_cpu:
        # The count is fixed for good, and all threads wait for one that has lost its core.
        left_to_others = 1 if runtime.cores.shared else 0
        environment["OMP_NUM_THREADS"] = str(max(1, runtime.cores.most - left_to_others))
        # Even an eager engine compiles at the first request for logprobs, or dies without g++.
        environment["TORCH_COMPILE_DISABLE"] = "1" if arguments["enforce_eager"] else "0"
    return environment


def cache_environment(gpu: Gpu, cache_dir: Path, inherited: Mapping[str, str]) -> dict[str, str]:
    """Keeps what is compiled for a GPU, which a container would lose with its home folder.

    Unlike cards get their own folders, since vLLM's key for a compiled model leaves the card out.
    """
    folder = cache_dir / "compiled" / re.sub(r"\W+", "-", gpu.name)
    defaults = {"VLLM_CACHE_ROOT": folder / "vllm", "TRITON_CACHE_DIR": folder / "triton"}
    return {name: inherited.get(name) or str(path) for name, path in defaults.items()}


def gpu_indices(arguments: Mapping[str, Any], runtime: Runtime) -> list[int]:
    """vLLM counts these within CUDA_VISIBLE_DEVICES, as PyTorch does."""
    first = gpu_index(runtime.device)
    cards = arguments["tensor_parallel_size"] * arguments.get("pipeline_parallel_size", 1)
    return list(range(first, first + cards))


def _dtype(runtime: Runtime, hardware: Hardware) -> str:
    if runtime.dtype == "int8":
        raise SetupError("vLLM has no dtype 'int8': leave dtype out, and set `quantization`")
    if runtime.dtype == "auto" and runtime.on_cpu and not hardware.cpu_has_bfloat16:
        return "float32"
    return runtime.dtype


def _with_logits_function(arguments: Mapping[str, Any], model: LanguageModel) -> dict[str, Any]:
    """vLLM makes a processor from its configuration alone, which it hashes as JSON."""
    if not model.make_logits_function:
        return {}
    maker = {LOGITS_FUNCTION: pickle.dumps(model.make_logits_function).hex()}
    return {
        "logits_processors": [_LOGITS_PROCESSOR, *arguments.get("logits_processors", ())],
        "additional_config": arguments.get("additional_config", {}) | maker,
    }


def _on_cpu(arguments: Mapping[str, Any], model: LanguageModel) -> dict[str, Any]:
    placed: dict[str, Any] = {"enforce_eager": True}
    if not arguments["kv_cache_memory_bytes"]:
        # vLLM would take nearly all memory. A size in blocks holds the context whatever the model;
        # one block is reserved, and the size in bytes only stops vLLM from measuring.
        blocks = math.ceil(max(model.context, _CPU_CACHE_TOKENS) / _CPU_BLOCK_TOKENS) + 1
        placed |= {
            "block_size": _CPU_BLOCK_TOKENS,
            "num_gpu_blocks_override": blocks,
            "kv_cache_memory_bytes": 1,
        }
    return placed


def _on_gpu(arguments: Mapping[str, Any], runtime: Runtime, hardware: Hardware) -> dict[str, Any]:
    placed: dict[str, Any] = {}
    if gpu_index(runtime.device):
        placed["device_ids"] = gpu_indices(arguments, runtime)
    # vLLM wants its share to be free, by default most of the card, even when told the cache's size.
    if share_gb := runtime.memory_gb or (arguments["kv_cache_memory_bytes"] or 0) / 2**30:
        if share_gb > hardware.card_gb:
            raise SetupError(
                f"{runtime.device} has {hardware.card_gb:.1f} GiB, less than the {share_gb:g} GiB "
                "asked for: lower `memory_gb` or `cache_gb`"
            )
        placed["gpu_memory_utilization"] = share_gb / hardware.card_gb
    return placed
