"""Starts vLLM, which blocks for up to minutes, and says why when it cannot."""

import contextlib
import dataclasses
import difflib
import importlib.util
import os
import secrets
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from voxfleet_services.devices import Gpu, describe_gpu
from voxfleet_services.engines.engine import LanguageModel
from voxfleet_services.engines.vllm.launch import (
    Hardware,
    cache_environment,
    engine_arguments,
    engine_environment,
    gpu_indices,
)
from voxfleet_services.runtime import Runtime
from voxfleet_shared.config import EngineConfig
from voxfleet_shared.errors import SetupError

if TYPE_CHECKING:
    from voxfleet_services.engines.vllm.client import VllmEngine

# An engine's core inherits this process's environment, which suits one engine at a time.
_ENVIRONMENT_LOCK = threading.Lock()
_USERS_ENVIRONMENT = dict(os.environ)
"""Before any engine has set the folders for its own card."""


def start_engine(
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
            os.environ.update(cache_environment(gpus[0], cache_dir, _USERS_ENVIRONMENT))
        try:
            _check_device(runtime.device)
            vllm_config = _configure(arguments)
            with start_lock(gpus, cache_dir):
                return _start(vllm_config, runtime)
        except Exception as error:  # vLLM refuses with errors of every kind.
            raise SetupError(
                f"vLLM cannot run {model.source} on {runtime.device}: {str(error) or repr(error)}"
            ) from error


@contextlib.contextmanager
def start_lock(gpus: Sequence[Gpu], cache_dir: Path) -> Iterator[None]:
    """An engine sizes itself by how a card's free memory changes while it starts.

    The files are in `cache_dir`, since containers on one card share no other folder.
    """
    with contextlib.ExitStack() as stack:
        for card in sorted(gpu.uuid for gpu in gpus):  # In one order, so that none deadlock.
            stack.enter_context(FileLock(cache_dir / "locks" / f"gpu-{card}.lock"))
        yield


def _check_device(device: str) -> None:
    from vllm.platforms import current_platform

    if (usable := current_platform.device_type) != device.partition(":")[0]:
        raise SetupError(
            f"the installed build can use {f'only {usable}' if usable else 'no device here'}; "
            "change `device`, or set `engine: transformers`"
        )


def _configure(arguments: Mapping[str, Any]) -> Any:
    from vllm.engine.arg_utils import AsyncEngineArgs

    valid = [field.name for field in dataclasses.fields(AsyncEngineArgs)]
    for name in arguments:
        if name not in valid:
            hints = [f" (did you mean '{it}'?)" for it in difflib.get_close_matches(name, valid, 1)]
            raise SetupError(f"unknown key {name!r} in `vllm_args`{''.join(hints)}")
    # With vLLM's fixed seed, every replica and restart would sample the same replies.
    return AsyncEngineArgs(**{"seed": secrets.randbits(31), **arguments}).create_engine_config()


def _start(vllm_config: Any, runtime: Runtime) -> "VllmEngine":
    from vllm.v1.engine.async_llm import AsyncLLM

    from voxfleet_services.engines.vllm.client import VllmEngine
    from voxfleet_services.engines.vllm.core import LAST_WORDS, executor_for

    executor = executor_for(vllm_config)
    with tempfile.NamedTemporaryFile(prefix="voxfleet-") as note:
        # Both processes keep the file open, so that it needs a name only for now.
        os.environ[LAST_WORDS] = note.name
        last_words = Path(note.name).open(encoding="utf-8")  # noqa: SIM115
        try:
            llm = AsyncLLM(vllm_config, executor, log_stats=False, log_requests=False)
        except Exception as error:
            with last_words:
                raise SetupError(last_words.read().strip() or repr(error)) from error
    return VllmEngine(llm, runtime, last_words)
