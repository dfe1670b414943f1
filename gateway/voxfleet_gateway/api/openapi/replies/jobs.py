from typing import Literal

from typing_extensions import TypedDict

from voxfleet_gateway.jobs.backoff import WaitReason
from voxfleet_gateway.jobs.records import Kind, Remark, Status


class Job(TypedDict):
    id: str
    object: Literal["job"]
    status: Status
    kind: Kind | None
    model: str | None
    name: str | None
    response_format: str | None
    progress: float
    remaining_seconds: float | None
    waiting_for: WaitReason | None
    created_at: int
    finished_at: int | None
    expires_at: int | None
    duration: float | None
    speakers: dict[str, str | None]
    warnings: list[Remark]
    error: Remark | None


class Jobs(TypedDict):
    """For the following page, send `next` as `after`."""

    object: Literal["list"]
    data: list[Job]
    first_id: str | None
    last_id: str | None
    has_more: bool
    next: str | None


class Deleted(TypedDict):
    id: str
    object: str
    deleted: Literal[True]
