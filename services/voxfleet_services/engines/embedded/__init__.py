"""The `transformers` engine, which runs in the worker's own process.

`scheduler` decides what each step runs, `runner` runs it, and `stepper` joins the two.
"""

import contextlib
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from voxfleet_services.engines.embedded.request import Request
from voxfleet_services.engines.embedded.scheduler import Scheduler
from voxfleet_services.engines.embedded.stepper import Stepper
from voxfleet_services.engines.engine import Engine, LanguageModel
from voxfleet_services.runtime import Runtime
from voxfleet_shared.concurrency import in_background
from voxfleet_shared.config import EngineConfig

if TYPE_CHECKING:
    from voxfleet_services.engines.embedded.runner import Runner

_CAPACITY = 16
_CACHE_GB = 2.0
# A longer step reads prompts hardly any faster, and every stream pauses for as long as it takes.
_CPU_STEP_TOKENS = 256
_GPU_STEP_TOKENS = 1024


@contextlib.asynccontextmanager
async def open_embedded(
    model: LanguageModel, config: EngineConfig, runtime: Runtime
) -> AsyncIterator[Engine]:
    runner = await runtime.compute(lambda: _load(model, config, runtime))
    scheduler = Scheduler[Request](
        capacity=runtime.batch_size or _CAPACITY,
        step_tokens=_CPU_STEP_TOKENS if runtime.on_cpu else _GPU_STEP_TOKENS,
        cache_tokens=int((config.cache_gb or _CACHE_GB) * 2**30) // runner.token_bytes,
    )
    stepper = Stepper(scheduler, runner, runtime)
    with contextlib.closing(stepper):
        async with in_background(stepper.run()):
            yield stepper


def _load(model: LanguageModel, config: EngineConfig, runtime: Runtime) -> "Runner":
    # Importing torch and transformers takes seconds, which the event loop cannot spare.
    from voxfleet_services.engines.embedded.network import load_network
    from voxfleet_services.engines.embedded.runner import Runner

    return Runner(load_network(model, config, runtime), model.make_logits_function)
