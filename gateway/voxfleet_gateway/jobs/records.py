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
from voxfleet_shared.formats import RedactionKind
from voxfleet_shared.messages import Capability


class StoredModel(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


S = TypeVar("S", bound=StoredModel)


class JobKind(StrEnum):
    TRANSCRIPTION = "transcription"
    TRANSLATION = "translation"
    ALIGNMENT = "alignment"
    SPEECH = "speech"

    @property
    def capability(self) -> Capability:
        return Capability.TRANSCRIPTION if self is JobKind.ALIGNMENT else Capability(self)


class JobStatus(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"


FinalStatus = Literal[JobStatus.COMPLETED, JobStatus.FAILED, JobStatus.CANCELLED]


class JobHeader(StoredModel):
    """Written when the job is accepted, and never changed."""

    format: Literal[1]
    kind: JobKind
    created_at: float
    model: str
    other_models: tuple[str, ...] = ()
    """Other models that the job needs: a fallback, a speaker model or further voices' models."""
    embedded_for: str | None = None
    """If its input is a client's own embeddings, the digest of the weights that they are for."""
    name: str
    """The file's name, an embedding's id, or the start of the text."""
    result_options: dict[str, Any] = {}
    """The request's fields that say how the result is written."""
    input_bytes: int = 0
    work_bytes: int = 0
    """The estimated disk space to run the job. Only speech takes enough to count."""
    fingerprint: str | None = None
    """A digest of the request, if it had an idempotency key."""
    metadata: dict[str, Any] = {}
    keep_audio: bool = False
    redact: tuple[RedactionKind, ...] = ()
    has_callback: bool = False


class StoredRequest(StoredModel):
    fields: dict[str, Any]
    """The fields as the route received them, so they stay readable for as long as the API does."""


class JobMessage(StoredModel):
    """A warning or an error."""

    code: str | None
    message: str


class JobOutcome(StoredModel):
    status: FinalStatus
    finished_at: float
    progress: float = 1
    duration: float | None = None
    speakers: tuple[str, ...] = ()
    warnings: tuple[JobMessage, ...] = ()
    error: JobMessage | None = None
    speech_bytes: int | None = None
    """The size of the audio file."""
    has_words: bool = False
    """The speech's word timings are stored too."""


class JobProgress(StoredModel):
    fraction: float = 0
    remaining_s: float | None = None


class CallbackStatus(StrEnum):
    PENDING = "pending"
    DELIVERED = "delivered"
    FAILED = "failed"


class Callback(StoredModel):
    id: str
    """The `webhook-id` of every attempt."""
    host: str
    url: str = ""
    """It may hold credentials, so it is kept only while the delivery is pending."""
    status: CallbackStatus = CallbackStatus.PENDING
    attempts: int = 0
    due_at: float = 0
    error: str | None = None


class EditSummary(StoredModel):
    digest: str
    """Of the corrected transcript, which follows on the next line."""
    speakers: tuple[str, ...] = ()


class SpeakerNames(StoredModel):
    speakers: dict[str, str] = {}


def read(path: Path, kind: type[S]) -> S:
    try:
        return kind.model_validate_json(path.read_bytes())
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        problem = "is missing"
    except ValidationError as error:
        first = error.errors()[0]
        is_later = first["loc"] == ("format",) and isinstance(first["input"], int)
        problem = "has a format that this release cannot read" if is_later else "is damaged"
    raise DamagedJobError(f"The job's {path.name} {problem}.")


def read_cached(path: Path, kind: type[S]) -> S:
    """Like `read`, but cached while the file is unchanged, for the files that listings need."""
    try:
        status = path.stat()
        record = _read_version(path, kind, status.st_ino, status.st_mtime_ns, status.st_size)
    except OSError as error:
        raise DamagedJobError(f"The job's {path.name} cannot be read: {error.strerror}.") from None
    assert isinstance(record, kind)
    return record


@functools.lru_cache(maxsize=1 << 12)
def _read_version(path: Path, kind: type[StoredModel], *version: int) -> StoredModel:
    return read(path, kind)


def to_json(record: StoredModel) -> bytes:
    return record.model_dump_json(exclude_defaults=True).encode()
