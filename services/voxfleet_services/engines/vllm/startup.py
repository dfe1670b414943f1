"""Starts vLLM, which can block for minutes, and reports why when that fails."""

import asyncio
import contextlib
import dataclasses
import difflib
import importlib.util
import os
import secrets
import tempfile
import threading
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from voxfleet_services.engines.engine import Engine, LanguageModel
from voxfleet_services.engines.vllm.launch import (
    Hardware,
    cache_environment,
    engine_arguments,
    engine_environment,
    gpu_indices,
)
from voxfleet_services.runtime import Runtime
from voxfleet_services.runtime.devices import Gpu, describe_gpu
from voxfleet_shared.concurrency import background_tasks
from voxfleet_shared.config import EngineConfig
from voxfleet_shared.errors import SetupError

if TYPE_CHECKING:
    from voxfleet_services.engines.vllm.client import VllmEngine

# An engine's core inherits this process's environment, so engines must start one at a time.
_ENVIRONMENT_LOCK = threading.Lock()
_ORIGINAL_ENVIRONMENT = dict(os.environ)
"""A copy from before any engine has set the cache folders for its own GPU."""


@contextlib.asynccontextmanager
async def open_vllm(
    model: LanguageModel, config: EngineConfig, runtime: Runtime, cache_dir: Path
) -> AsyncIterator[Engine]:
    """Engines on one GPU start one at a time, among all processes that share `cache_dir`."""
    engine = await runtime.compute(lambda: _start_engine(model, config, runtime, cache_dir))
    try:
        async with background_tasks(engine.monitor()):
            yield engine
    finally:
        await asyncio.to_thread(engine.close)


def _start_engine(
    model: LanguageModel, config: EngineConfig, runtime: Runtime, cache_dir: Path
) -> "VllmEngine":
    if not importlib.util.find_spec("vllm"):
        raise SetupError(
            "vLLM is not installed: install the vllm extra, or set `engine: transformers`"
        )
    arguments = engine_arguments(model, config, runtime, Hardware.of(runtime))
    indices = [] if runtime.on_cpu else gpu_indices(arguments, runtime)
    gpus = [describe_gpu(f"cuda:{index}") for index in indices]
    with _ENVIRONMENT_LOCK:
        os.environ.update(engine_environment(arguments, runtime, os.environ))
        if gpus:
            os.environ.update(cache_environment(gpus[0], cache_dir, _ORIGINAL_ENVIRONMENT))
        try:
            _check_device(runtime.device)
            vllm_config = _create_config(arguments)
            with start_lock(gpus, cache_dir):
                return _start_core(vllm_config, runtime)
        except Exception as error:  # vLLM raises errors of many types.
            raise SetupError(
                f"vLLM cannot run {model.source} on {runtime.device}: {str(error) or repr(error)}"
            ) from error


@contextlib.contextmanager
def start_lock(gpus: Sequence[Gpu], cache_dir: Path) -> Iterator[None]:
    """Lock the GPUs: an engine sizes its KV cache by how free memory changes as it starts.

    The lock files are in `cache_dir`, because containers on one GPU share no other folder.
    """
    with contextlib.ExitStack() as stack:
        for uuid in sorted(gpu.uuid for gpu in gpus):  # A fixed order prevents deadlock.
            stack.enter_context(FileLock(cache_dir / "locks" / f"gpu-{uuid}.lock"))
        yield


def _check_device(device: str) -> None:
    from vllm.platforms import current_platform

    if (usable := current_platform.device_type) != device.partition(":")[0]:
        raise SetupError(
            f"the installed build can use {f'only {usable}' if usable else 'no device here'}; "
            "change `device`, or set `engine: transformers`"
        )


def _create_config(arguments: Mapping[str, Any]) -> Any:
    from vllm import AsyncEngineArgs

    valid = [field.name for field in dataclasses.fields(AsyncEngineArgs)]
    for name in arguments:
        if name not in valid:
            hints = [f" (did you mean '{it}'?)" for it in difflib.get_close_matches(name, valid, 1)]
            raise SetupError(f"unknown key {name!r} in `vllm_args`{''.join(hints)}")
    # With vLLM's fixed seed, every replica and restart would sample the same replies.
    return AsyncEngineArgs(**{"seed": secrets.randbits(31), **arguments}).create_engine_config()


def _start_core(vllm_config: Any, runtime: Runtime) -> "VllmEngine":
    from vllm.v1.engine.async_llm import AsyncLLM

    from voxfleet_services.engines.vllm.client import VllmEngine
    from voxfleet_services.engines.vllm.core import CRASH_LOG_VARIABLE, executor_class

    executor = executor_class(vllm_config)
    with tempfile.NamedTemporaryFile(prefix="voxfleet-") as file:
        # Both processes keep the file open, so it can be unlinked once the core has started.
        os.environ[CRASH_LOG_VARIABLE] = file.name
        crash_log = Path(file.name).open(encoding="utf-8")  # noqa: SIM115
        try:
            llm = AsyncLLM(vllm_config, executor, log_stats=False, log_requests=False)
        except Exception as error:
            with crash_log:
                raise SetupError(crash_log.read().strip() or repr(error)) from error
    return VllmEngine(llm, runtime, crash_log)
