"""What is stored about a job, in format 1.

Every later release must read these. A field may be added if it has a default; anything else needs
a new format, beside this one.
"""

import functools
from enum import StrEnum
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from voxfleet_shared.errors import DamagedJobError


class Stored(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


S = TypeVar("S", bound=Stored)


class Kind(StrEnum):
    TRANSCRIPTION = "transcription"
    TRANSLATION = "translation"
    SPEECH = "speech"


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"


class Header(Stored):
    """It never changes."""

    format: Literal[1]
    kind: Kind
    created_at: float
    model: str
    other_models: tuple[str, ...] = ()
    """That it needs as well: a transcription's speaker model, or those of further voices."""
    embedded_for: str | None = None
    """If its input is a client's own embeddings, the digest of the weights that they are for."""
    name: str
    """The file's name, an embedding's id, or the start of the text."""
    result_options: dict[str, Any] = {}
    """The request's fields that say how the result is written."""
    input_bytes: int = 0
    work_bytes: int = 0
    """An estimate of the room that running it takes. Only speech takes enough to count."""
    fingerprint: str | None = None
    """Of the request, if it had an idempotency key."""


class StoredRequest(Stored):
    fields: dict[str, Any]
    """As the route was given them, so they last for as long as the API does."""


class Remark(Stored):
    code: str | None
    message: str


class Outcome(Stored):
    status: Literal[Status.COMPLETED, Status.FAILED, Status.CANCELLED]
    finished_at: float
    progress: float = 1
    duration: float | None = None
    speakers: tuple[str, ...] = ()
    warnings: tuple[Remark, ...] = ()
    error: Remark | None = None
    speech_bytes: int | None = None
    """The size of the audio file."""


class SpeakerNames(Stored):
    speakers: dict[str, str] = {}


def read(path: Path, kind: type[S]) -> S:
    try:
        return kind.model_validate_json(path.read_bytes())
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        fault = "is missing"
    except ValidationError as error:
        first = error.errors()[0]
        is_later = first["loc"] == ("format",) and isinstance(first["input"], int)
        fault = "has a format that this release cannot read" if is_later else "is damaged"
    raise DamagedJobError(f"The job's {path.name} {fault}.")


def read_often(path: Path, kind: type[S]) -> S:
    """For small files that every listing needs."""
    try:
        status = path.stat()
        record = _read_version(path, kind, status.st_ino, status.st_mtime_ns, status.st_size)
    except OSError as error:
        raise DamagedJobError(f"The job's {path.name} cannot be read: {error.strerror}.") from None
    assert isinstance(record, kind)
    return record


@functools.lru_cache(maxsize=1 << 12)
def _read_version(path: Path, kind: type[Stored], *version: int) -> Stored:
    return read(path, kind)


def encoded(record: Stored) -> bytes:
    return record.model_dump_json(exclude_defaults=True).encode()
