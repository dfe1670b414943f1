"""Changes a completed job: its transcript and its speakers' names. Everything here blocks."""

from collections.abc import Collection, Iterable

from voxfleet_gateway.asr.redaction.pipeline import redact_corrections
from voxfleet_gateway.asr.transcript import Transcript
from voxfleet_gateway.jobs.corrections.editor import apply_edits
from voxfleet_gateway.jobs.corrections.revisions import Revision, edited_file
from voxfleet_gateway.jobs.job import EDITED, Job
from voxfleet_gateway.jobs.records import JobKind
from voxfleet_gateway.jobs.store import JobBackend
from voxfleet_gateway.jobs.views import require_completed
from voxfleet_gateway.schemas.corrections import JobChanges
from voxfleet_gateway.storage.files import fsync, replace_file, writing_to
from voxfleet_gateway.storage.volume import BLOCK_BYTES, disk_size
from voxfleet_shared.errors import InvalidRequestError, PreconditionError
from voxfleet_shared.validation import describe_unknown

_NO_SPEAKERS = "The job has no speakers."
_MAX_GROWTH_CHARS = 200_000
"""Over the original, however many requests it takes."""


def update_job(
    backend: JobBackend, job: Job, changes: JobChanges, etags: Collection[str] | None
) -> Revision:
    """With `etags`, the job must have one of them. Nothing is written unless all is valid."""
    outcome = require_completed(job)
    if job.header.kind is JobKind.SPEECH and (changes.edits or changes.restore):
        param = "edits" if changes.edits else "restore"
        raise InvalidRequestError("A speech job has no transcript to correct.", param=param)
    with writing_to(), job.locked():
        revision = Revision.read(job, with_transcript=bool(changes.edits))
        if etags is not None and revision.etag not in etags:
            raise PreconditionError("The job has changed since you read it: fetch it again.")
        edited = _edited(revision, changes) if changes.edits else None
        is_original = edited is None and (changes.restore or bool(changes.edits))
        labels = edited.speakers if edited else outcome.speakers if is_original else revision.labels
        _check_labels(changes.speakers, labels)
        # An original speaker keeps its name even with no words left, for a restore.
        known, names = {*labels, *outcome.speakers}, {**revision.names, **changes.speakers}
        kept = {label: name for label, name in names.items() if name and label in known}
        if changes.speakers:
            backend.volume.check_free_space(BLOCK_BYTES)
        if edited:
            _save(backend, job, edited)
        elif is_original and revision.edits:
            (job.folder / EDITED).unlink()
            fsync(job.folder)
            backend.jobs.mark_changed(job)
        if kept != revision.names:
            job.save_names(kept)
        job.extend_retention()
        return Revision.read(job)


def _edited(revision: Revision, changes: JobChanges) -> Transcript | None:
    """Return None if the result is the original."""
    original = revision.original()
    before = revision.transcript() if revision.edits and not changes.restore else original
    labels = {name: label for label, name in reversed(revision.names.items())}
    labels |= {label: label for label in before.speakers}
    edited = apply_edits(before, changes.edits, labels)
    if len(edited.text) > len(original.text) + _MAX_GROWTH_CHARS:
        message = f"Edits may add {_MAX_GROWTH_CHARS:,} characters to a transcript."
        raise InvalidRequestError(message, param="edits")
    if kinds := revision.job.header.redact:
        edited = redact_corrections(edited, original, kinds)
    return None if edited == original else edited


def _check_labels(given: Iterable[str], labels: Collection[str]) -> None:
    for label in given:
        if label not in labels:
            message = describe_unknown("speaker", label, labels) if labels else _NO_SPEAKERS
            raise InvalidRequestError(message, param="speakers")


def _save(backend: JobBackend, job: Job, edited: Transcript) -> None:
    path, data = job.folder / EDITED, edited_file(edited)
    replaced = disk_size(path.stat().st_size) if path.exists() else 0
    with backend.volume.reserve(backend.key, disk_size(len(data)), replaced):
        replace_file(path, data)
        backend.jobs.mark_changed(job)
