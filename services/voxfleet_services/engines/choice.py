"""Which engine runs a model."""

from contextlib import AbstractAsyncContextManager

from voxfleet_services.engines.embedded import open_embedded
from voxfleet_services.engines.engine import Engine, LanguageModel
from voxfleet_services.engines.vllm import open_vllm
from voxfleet_services.runtime import Runtime
from voxfleet_shared.config import EngineConfig

_ENGINES = {"transformers": open_embedded, "vllm": open_vllm}


def open_engine(
    model: LanguageModel, config: EngineConfig, runtime: Runtime
) -> AbstractAsyncContextManager[Engine]:
    default = "transformers" if runtime.on_cpu else "vllm"
    return _ENGINES[config.engine or default](model, config, runtime)
