"""The name and lifetime of every Redis key."""

from dataclasses import dataclass, field

from voxfleet_shared.messages import Priority, Role

TTL_MS = 60_000
"""Owners renew or delete their keys well within this TTL. It only cleans up after a crash."""
CACHE_TTL_MS = 600_000

WORKERS = "voxfleet:workers"
LOADERS = "voxfleet:loaders"
CALLS = "voxfleet:calls"
CACHE_ORDER = "voxfleet:cache:order"
CACHE_SIZES = "voxfleet:cache:sizes"


@dataclass(frozen=True)
class ModelStage:
    """One role of one model: what a worker serves, and where a task is sent."""

    model: str
    role: Role
    generation: int | None = field(default=None, compare=False)
    """To a gateway's registry, None means the one that new requests get."""

    def __str__(self) -> str:
        return f"{self.model} {self.role}"

    def queue(self, priority: Priority) -> str:
        model = f"{self.model}@{self.generation}" if self.generation else self.model
        return f"voxfleet:queue:{self.role}:{model}:{priority}"


def task(task_id: str) -> str:
    return f"voxfleet:task:{task_id}"


def replies(gateway_id: str) -> str:
    return f"voxfleet:replies:{gateway_id}"


def demand(model: str) -> str:
    return f"voxfleet:demand:{model}"


def call(key_name: str, call_id: str) -> str:
    return f"voxfleet:call:{key_name}:{call_id}"


def tensor(name: str) -> str:
    return f"voxfleet:tensor:{name}"


def cache(name: str) -> list[str]:
    """The KEYS argument of the cache's scripts, for one tensor."""
    return [CACHE_ORDER, CACHE_SIZES, tensor(name)]
