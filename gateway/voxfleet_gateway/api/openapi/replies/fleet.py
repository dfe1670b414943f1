from typing import Literal, NotRequired

from typing_extensions import TypedDict

from voxfleet_shared.messages import Capability, Priority, Role


class Model(TypedDict):
    """An alias has `alias_of`. A model has the other optional fields once it has been loaded."""

    id: str
    object: Literal["model"]
    created: int
    owned_by: str
    alias_of: NotRequired[str]
    family: NotRequired[str]
    source: NotRequired[str]
    capabilities: NotRequired[list[Capability]]
    languages: NotRequired[list[str]]
    context: NotRequired[int]


class Models(TypedDict):
    object: Literal["list"]
    data: list[Model]


class Worker(TypedDict):
    id: str
    role: Role
    models: list[str]
    variants: dict[str, str]
    host: str
    pid: int
    in_flight: int
    state: str


class Queue(TypedDict):
    model: str
    role: Role
    priority: Priority
    waiting: int
    running: int


class Fleet(TypedDict):
    workers: list[Worker]
    queues: list[Queue]


class Probe(TypedDict):
    status: str
    waiting_for: NotRequired[list[str]]
