"""A job's current revision: its result, with any edits and names. Everything here blocks.

The result is never rewritten. `edited.jsonl` beside it holds the corrected transcript whole, so
reading needs no replay, a later release cannot change what an edit did, and restoring is a removal.
Its first line is a summary, which is all that a listing reads.
"""

import contextlib
import hashlib
import json
from dataclasses import dataclass

from pydantic import ValidationError

from voxfleet_gateway.asr.transcript import Transcript
from voxfleet_gateway.jobs import records
from voxfleet_gateway.jobs.job import EDITED, TRANSCRIPT, Job
from voxfleet_gateway.jobs.records import EditSummary, JobOutcome, JobStatus
from voxfleet_gateway.jobs.stored_transcript import StoredTranscript, from_stored, to_stored
from voxfleet_shared.errors import ConflictError, DamagedJobError

_DAMAGED = f'The job\'s {EDITED} is damaged. Send {{"restore": true}} to get the original back.'


@dataclass(frozen=True)
class Revision:
    job: Job
    outcome: JobOutcome | None
    names: dict[str, str]
    edits: EditSummary | None
    _edited: bytes | None

    @classmethod
    def read(cls, job: Job, with_transcript: bool = False) -> "Revision":
        """Each file is read once, so the ETag matches the text, whatever is written meanwhile."""
        outcome, summary, body = job.outcome(), None, None
        with contextlib.suppress(FileNotFoundError), (job.folder / EDITED).open("rb") as file:
            try:
                summary = EditSummary.model_validate_json(file.readline())
            except ValidationError:  # It can still be listed and restored.
                summary = EditSummary(digest="", speakers=outcome.speakers if outcome else ())
            body = file.read() if with_transcript else None
        return cls(job, outcome, job.names() if outcome else {}, summary, body)

    @property
    def etag(self) -> str:
        """It follows what an editor can change, and not progress, expiry or the callback."""
        version = [self.job.id, self.job.header.created_at, self.outcome is None]
        state = json.dumps([*version, self.names, self.edits and self.edits.digest], sort_keys=True)
        return f'"{_digest(state.encode())}"'

    @property
    def labels(self) -> tuple[str, ...]:
        source = self.edits or self.outcome
        return source.speakers if source else ()

    def completed(self) -> JobOutcome:
        return check_completed(self.outcome)

    def original(self) -> Transcript:
        self.completed()
        return self._to_transcript(records.read(self.job.result / TRANSCRIPT, StoredTranscript))

    def transcript(self) -> Transcript:
        if not self.edits:
            return self.original()
        assert self._edited is not None
        if _digest(self._edited) != self.edits.digest:
            raise DamagedJobError(_DAMAGED)
        return self._to_transcript(StoredTranscript.model_validate_json(self._edited))

    def _to_transcript(self, stored: StoredTranscript) -> Transcript:
        return from_stored(stored, self.job.header.kind, self.completed(), self.job.header.model)


def check_completed(outcome: JobOutcome | None) -> JobOutcome:
    if not outcome:
        raise ConflictError("The job has not finished yet.", code="job_not_finished")
    if outcome.error:
        raise ConflictError(f"The job failed: {outcome.error.message}", code="job_failed")
    if outcome.status is not JobStatus.COMPLETED:
        raise ConflictError("The job was cancelled.", code="job_cancelled")
    return outcome


def edited_file(transcript: Transcript) -> bytes:
    body = records.to_json(to_stored(transcript))
    summary = EditSummary(digest=_digest(body), speakers=tuple(transcript.speakers))
    return b"\n".join([records.to_json(summary), body])


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
