"""Which faults come, and in what order."""

import itertools
import random
from collections.abc import Awaitable, Callable, Sequence

from tests.chaos.faults import (
    blackhole_gateway,
    blackhole_worker,
    exhaust_worker_memory,
    freeze_worker,
    join_gateway,
    join_worker,
    kill_engine,
    kill_gateway,
    kill_worker,
    reset_worker,
    restart_redis,
    terminate_gateway,
    terminate_worker,
    unload_model,
)
from tests.chaos.targeting import FaultContext
from voxfleet_shared.bus.keys import ModelStage

KINDS: dict[str, Callable[[FaultContext], Awaitable[str]]] = {
    "worker-killed": kill_worker,
    "worker-frozen": freeze_worker,
    "worker-out-of-memory": exhaust_worker_memory,
    "worker-blackholed": blackhole_worker,
    "worker-reset": reset_worker,
    "worker-terminated": terminate_worker,
    "worker-joins": join_worker,
    "redis-restarted": restart_redis,
    "gateway-killed": kill_gateway,
    "gateway-blackholed": blackhole_gateway,
    "gateway-terminated": terminate_gateway,
    "gateway-joins": join_gateway,
    "engine-killed": kill_engine,
    "model-unloads": unload_model,
}
NEEDS_VLLM, NEEDS_ON_DEMAND = "engine-killed", "model-unloads"
ROUNDS = 4
"""In a full run."""


def schedule(
    kinds: Sequence[str], targets: Sequence[ModelStage], count: int, random: random.Random
) -> list[tuple[str, ModelStage]]:
    """Rounds of every kind, each aimed at another stage than in the round before.

    A restart of Redis would wipe away any key left by earlier faults. So it opens a round, and it
    is the first round that is cut short.
    """
    faults: list[tuple[str, ModelStage]] = []
    stages = _by_turns(random.sample(targets, len(targets)))
    step = max(1, len(stages) // ROUNDS)
    while len(faults) < count:
        aimed = [(kind, stages[at % len(stages)]) for at, kind in enumerate(kinds)]
        stages = stages[step:] + stages[:step]
        random.shuffle(aimed)
        faults += sorted(aimed, key=lambda fault: KINDS[fault[0]] is not restart_redis)
    return faults[len(faults) - count :]


def _by_turns(stages: Sequence[ModelStage]) -> list[ModelStage]:
    """The roles take turns, so that even a single round strikes them all."""
    roles = dict.fromkeys(stage.role for stage in stages)
    turns = itertools.zip_longest(*([it for it in stages if it.role is role] for role in roles))
    return [stage for turn in turns for stage in turn if stage]
