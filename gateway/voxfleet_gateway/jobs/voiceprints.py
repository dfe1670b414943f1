"""The voiceprints of a job's speakers, which are part of its result and are deleted with it.

Nothing reads one but a request to remember that speaker. These functions block.
"""

from collections.abc import Mapping
from pathlib import Path

from voxfleet_gateway.asr.voiceprint import Voiceprint
from voxfleet_gateway.jobs import records
from voxfleet_gateway.jobs.store import JobStore
from voxfleet_shared.errors import ConflictError, InvalidRequestError
from voxfleet_shared.validation import describe_unknown

_FILE = "voiceprints.json"


class _StoredVoiceprints(records.StoredModel):
    speakers: dict[str, Voiceprint]
    """By label."""


def save_voiceprints(result: Path, voiceprints: Mapping[str, Voiceprint]) -> None:
    if voiceprints:
        (result / _FILE).write_bytes(records.to_json(_StoredVoiceprints(speakers={**voiceprints})))


def load_voiceprint(store: JobStore, job_id: str, label: str) -> Voiceprint:
    job = store.find(job_id)
    if not job.outcome():
        raise ConflictError("The job has not finished yet.", param="job", code="job_not_finished")
    if not (job.result / _FILE).exists():
        raise ConflictError(
            "The job has no voiceprints: only a completed job that a speaker model diarized has "
            "them. Send a recording of the speaker as 'file' instead.",
            param="job",
            code="job_has_no_voiceprints",
        )
    found = records.read(job.result / _FILE, _StoredVoiceprints).speakers
    if label not in found:
        raise InvalidRequestError(describe_unknown("speaker", label, found), param="label")
    return found[label]
