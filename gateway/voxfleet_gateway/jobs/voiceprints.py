"""The voiceprints of a job's speakers, which are part of its result and are deleted with it.

Nothing reads one but a request to remember that speaker. These functions block.
"""

from collections.abc import Mapping
from pathlib import Path

from voxfleet_gateway.asr.voiceprint import Voiceprint
from voxfleet_gateway.jobs import records
from voxfleet_gateway.jobs.corrections.revisions import Revision
from voxfleet_gateway.jobs.store import JobStore
from voxfleet_shared.errors import ConflictError, InvalidRequestError
from voxfleet_shared.validation import describe_unknown

_FILE = "voiceprints.json"
_MAX_REASSIGNED = 0.2
"""Of a speaker's words. With more, their voiceprint is largely someone else's."""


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
    revision = Revision.read(job, with_transcript=True)
    if label not in (labels := dict.fromkeys([*found, *revision.labels])):
        raise InvalidRequestError(describe_unknown("speaker", label, labels), param="label")
    if label not in found or (revision.edits and _is_reassigned(revision, label)):
        raise ConflictError(
            "The job has no voiceprint of a speaker who was added by a correction, or whose words "
            "were largely given to others. Remember them from a recording of them alone.",
            param="label",
            code="speaker_has_no_voiceprint",
        )
    return found[label]


def _is_reassigned(revision: Revision, label: str) -> bool:
    """A word keeps its times when it changes speaker."""
    original, edited = revision.original().passages, revision.transcript().passages
    own = {(word.start, word.end) for it in original if it.speaker == label for word in it.words}
    others = {(word.start, word.end) for it in edited if it.speaker != label for word in it.words}
    return len(own & others) > _MAX_REASSIGNED * len(own)
