"""Plans which transcript files to write, and recognises those that are already up to date."""

import contextlib
import hashlib
import json
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from voxfleet.files import atomic_write, file_version
from voxfleet_shared.errors import SetupError
from voxfleet_shared.formats import SUBTITLE_FORMATS, TranscriptFormat

_SUFFIXES = {TranscriptFormat.TEXT: ".txt", TranscriptFormat.MARKDOWN: ".md"}
_MTIME_RESOLUTION_S = 2
"""The resolution of modification times on FAT, the coarsest in use."""


def implied_format(output: Path | None) -> TranscriptFormat:
    suffix = output.suffix.lower() if output else ""
    matching = (kind for kind in TranscriptFormat if suffix in (_suffix(kind), f".{kind}"))
    return next(matching, TranscriptFormat.TEXT)


def _suffix(kind: TranscriptFormat, among: Sequence[TranscriptFormat] = ()) -> str:
    """Gives `.verbose.json` and `.diarized.json` where `.json` alone would clash."""
    if kind.is_json and sum(each.is_json for each in among) > 1:
        return f".{kind.replace('_', '.')}"
    return _SUFFIXES.get(kind, f".{kind.rpartition('_')[2]}")


@dataclass(frozen=True)
class Provenance:
    """Records what produced each result. The records are in the cache, not among the results."""

    folder: Path
    options: Any
    """Everything that determines a result besides its recording and format, as JSON values."""
    cue_fields: Mapping[str, float] = field(default_factory=dict)
    """The options that change only subtitles."""

    def record(self, target: Path, recording: Path, kind: TranscriptFormat) -> None:
        with contextlib.suppress(SetupError), atomic_write(self._path(target)) as file:
            file.write(self._digest(recording, kind).encode())

    def matches(self, target: Path, recording: Path, kind: TranscriptFormat) -> bool | None:
        """None if there is no record, as when a person has written or edited the file."""
        with contextlib.suppress(OSError):
            return self._path(target).read_text() == self._digest(recording, kind)
        return None

    def _path(self, target: Path) -> Path:
        return self.folder / _hash(str(target.resolve()), file_version(target))

    def _digest(self, recording: Path, kind: TranscriptFormat) -> str:
        """Covers format and name: three formats share `.json`, and recordings may share a stem."""
        size, _ = file_version(recording) or (None, None)
        limits = self.cue_fields.items() if kind in SUBTITLE_FORMATS else ()
        return _hash(recording.name, size, kind, self.options, *limits)


@dataclass(frozen=True)
class OutputPlan:
    recording: Path
    targets: Mapping[TranscriptFormat, Path | None]
    """The outputs still to write. None means standard output."""
    heading: str = ""
    provenance: Provenance | None = None
    """Set if a later run should recognise the files."""
    unrecorded: Sequence[Path] = ()
    """Existing files that are kept, although the options that made them are unknown."""

    def write(self, kind: TranscriptFormat, target: Path, text: str) -> None:
        with atomic_write(target) as file:
            file.write(text.encode())
        if self.provenance:
            self.provenance.record(target, self.recording, kind)

    def mark_outdated(self) -> None:
        """Backdate the outputs to before the recording, so that they do not count as done."""
        before = self.recording.stat().st_mtime - _MTIME_RESOLUTION_S
        for target in self.targets.values():
            if target and target.is_file():
                os.utime(target, (before, before))


def plan_outputs(
    files: Mapping[Path, Path],
    kinds: Sequence[TranscriptFormat],
    output: Path | None,
    folder: Path | None,
    force: bool,
    provenance: Provenance,
) -> list[OutputPlan]:
    """Check every output before any work starts. `files` maps to paths within `folder`."""
    if output and output.is_dir():
        output, folder = None, output
    if output and (folder or len(files) > 1):
        raise SetupError("--output takes one file's result; use --output-dir alone for several")
    if len(kinds) > 1 and not folder:
        raise SetupError("several formats need --output-dir")
    if not folder:
        _check_targets([output] if output else [], files)
        # Several results in JSON are JSON Lines, which headings would break.
        headed = len(files) > 1 and not kinds[0].is_json
        return [OutputPlan(f, {kinds[0]: output}, heading=f"==> {f} <==\n" * headed) for f in files]
    targets = {
        file: {kind: folder / f"{stem}{_suffix(kind, kinds)}" for kind in kinds}
        for file, stem in _stems(files).items()
    }
    _check_targets([target for each in targets.values() for target in each.values()], files)
    return [_plan_remaining(file, each, force, provenance) for file, each in targets.items()]


def _stems(files: Mapping[Path, Path]) -> dict[Path, Path]:
    """`talk.mp3` gives `talk.srt`, or `talk.mp3.srt` if there is a `talk.wav` too."""
    stems = {file: relative.with_suffix("") for file, relative in files.items()}
    counts = Counter(str(stem).casefold() for stem in stems.values())
    return {f: stem if counts[str(stem).casefold()] == 1 else files[f] for f, stem in stems.items()}


def _check_targets(targets: Sequence[Path], files: Mapping[Path, Path]) -> None:
    inputs = {file.resolve() for file in files}
    for target, count in Counter(targets).items():
        if count > 1:
            raise SetupError(f"{count} of the files would be written to {target}")
        if target.resolve() in inputs:
            raise SetupError(f"the result would overwrite the recording {target}")
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise SetupError(f"cannot create {target.parent}: {error.strerror}") from None


def _plan_remaining(
    file: Path, targets: Mapping[TranscriptFormat, Path], force: bool, provenance: Provenance
) -> OutputPlan:
    due, unrecorded = {}, []
    for kind, target in targets.items():
        if force or not _is_newer(target, file):
            due[kind] = target
        elif (matches := provenance.matches(target, file, kind)) is None:
            unrecorded.append(target)  # It may be a person's own work.
        elif not matches:
            due[kind] = target
    return OutputPlan(file, due, provenance=provenance, unrecorded=unrecorded)


def _hash(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


def _is_newer(result: Path, recording: Path) -> bool:
    both = result.is_file() and recording.is_file()
    return both and result.stat().st_mtime >= recording.stat().st_mtime
