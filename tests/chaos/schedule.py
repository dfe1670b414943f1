"""Which faults come, and in what order."""

import itertools
import random
from collections.abc import Awaitable, Callable, Sequence

from tests.chaos.faults import gateways, memory, redis, workers
from tests.chaos.faults.scene import Scene
from voxfleet_shared.bus.keys import Stage

KINDS: dict[str, Callable[[Scene], Awaitable[str]]] = {
    "worker-killed": workers.kill,
    "worker-frozen": workers.freeze,
    "worker-out-of-memory": memory.exhaust,
    "worker-blackholed": workers.blackhole,
    "worker-reset": workers.reset,
    "worker-terminated": workers.terminate,
    "worker-joins": workers.join,
    "redis-restarted": redis.restart,
    "gateway-killed": gateways.kill,
    "gateway-blackholed": gateways.blackhole,
    "gateway-terminated": gateways.terminate,
    "gateway-joins": gateways.join,
    "engine-killed": workers.kill_engine,
}
NEEDS_VLLM = "engine-killed"
ROUNDS = 4
"""In a full run."""


def schedule(
    kinds: Sequence[str], targets: Sequence[Stage], count: int, random: random.Random
) -> list[tuple[str, Stage]]:
    """Rounds of every kind, each aimed at another stage than in the round before.

    A restart of Redis would wipe away any key left by earlier faults. So it opens a round, and it
    is the first round that is cut short.
    """
    faults: list[tuple[str, Stage]] = []
    stages = _by_turns(random.sample(targets, len(targets)))
    step = max(1, len(stages) // ROUNDS)
    while len(faults) < count:
        aimed = [(kind, stages[at % len(stages)]) for at, kind in enumerate(kinds)]
        stages = stages[step:] + stages[:step]
        random.shuffle(aimed)
        faults += sorted(aimed, key=lambda fault: KINDS[fault[0]] is not redis.restart)
    return faults[len(faults) - count :]


def _by_turns(stages: Sequence[Stage]) -> list[Stage]:
    """The roles take turns, so that even a single round strikes them all."""
    roles = dict.fromkeys(stage.role for stage in stages)
    turns = itertools.zip_longest(*([it for it in stages if it.role is role] for role in roles))
    return [stage for turn in turns for stage in turn if stage]
