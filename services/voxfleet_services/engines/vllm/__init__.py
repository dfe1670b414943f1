"""The production engine: vLLM's AsyncLLM, fed token ids and prompt embeddings.

vLLM reads its environment as it is imported, so only `startup` imports the modules that need it.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

from voxfleet_services.engines.engine import Engine, LanguageModel
from voxfleet_services.engines.vllm.startup import start_engine
from voxfleet_services.runtime import Runtime
from voxfleet_shared.concurrency import in_background
from voxfleet_shared.config import EngineConfig


@contextlib.asynccontextmanager
async def open_vllm(
    model: LanguageModel, config: EngineConfig, runtime: Runtime, cache_dir: Path
) -> AsyncIterator[Engine]:
    """Engines on one GPU start one at a time, among all processes that share `cache_dir`."""
    engine = await runtime.compute(lambda: start_engine(model, config, runtime, cache_dir))
    try:
        async with in_background(engine.watch()):
            yield engine
    finally:
        await asyncio.to_thread(engine.close)
