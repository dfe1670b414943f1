"""The replies that describe the fleet: its models, workers and queues."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict

from voxfleet_shared.config import Loading
from voxfleet_shared.messages import Capability, Priority, Role

ModelState = Literal["failed", "offline", "downloading", "loading", "unloaded", "loaded"]
"""A model is in the first of these that any of its stages is in."""


class ModelObject(TypedDict):
    """An alias has `alias_of`. A model has `load` and `state`, and what is known of the rest."""

    id: str
    object: Literal["model"]
    created: int
    owned_by: str
    alias_of: NotRequired[str]
    load: NotRequired[Loading]
    state: NotRequired[ModelState]
    progress: NotRequired[float]
    error: NotRequired[str]
    family: NotRequired[str]
    source: NotRequired[str]
    capabilities: NotRequired[list[Capability]]
    languages: NotRequired[list[str]]
    context: NotRequired[int]
    blends_voices: NotRequired[bool]
    clones_voices: NotRequired[bool]
    downloaded: NotRequired[bool]


class ModelList(TypedDict):
    object: Literal["list"]
    data: list[ModelObject]


class WorkerObject(TypedDict):
    id: str
    role: Role
    models: list[str]
    variants: dict[str, str]
    host: str
    pid: int
    in_flight: int
    state: Literal["ready", "loading"]


class QueueObject(TypedDict):
    model: str
    role: Role
    priority: Priority
    waiting: int
    running: int


class FleetObject(TypedDict):
    workers: list[WorkerObject]
    queues: list[QueueObject]
