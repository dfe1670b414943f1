"""Where the commands put their results."""

import contextlib
import hashlib
import json
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any, BinaryIO

from voxfleet.inputs import version_of
from voxfleet_shared.errors import SetupError

_COARSEST_CLOCK_S = 2
"""FAT's."""


class OutputFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    VERBOSE_JSON = "verbose_json"
    DIARIZED_JSON = "diarized_json"
    SRT = "srt"
    VTT = "vtt"

    @property
    def suffix(self) -> str:
        return ".txt" if self is OutputFormat.TEXT else f".{self.rpartition('_')[2]}"

    @property
    def is_json(self) -> bool:
        return self.suffix == ".json"

    def suffix_among(self, kinds: Sequence["OutputFormat"]) -> str:
        """`.verbose.json` and `.diarized.json`, where `.json` alone would clash."""
        clashes = self.is_json and sum(kind.is_json for kind in kinds) > 1
        return f".{self.replace('_', '.')}" if clashes else self.suffix

    @classmethod
    def implied_by(cls, output: Path | None) -> "OutputFormat":
        suffix = output.suffix.lower() if output else ""
        return next((each for each in cls if each.suffix == suffix), cls.TEXT)


@dataclass(frozen=True)
class Provenance:
    """Notes on what made each result. They are kept elsewhere, so a folder holds only results."""

    folder: Path
    options: Any
    """All that decides a result besides its recording and its format, fit for JSON."""

    def note(self, target: Path, recording: Path, kind: OutputFormat) -> None:
        with contextlib.suppress(SetupError), whole_file(self._path(target)) as file:
            file.write(self._digest(recording, kind).encode())

    def matches(self, target: Path, recording: Path, kind: OutputFormat) -> bool | None:
        """None if it has no note, as when a person has written or edited it."""
        with contextlib.suppress(OSError):
            return self._path(target).read_text() == self._digest(recording, kind)
        return None

    def _path(self, target: Path) -> Path:
        return self.folder / _hashed(str(target.resolve()), version_of(target))

    def _digest(self, recording: Path, kind: OutputFormat) -> str:
        """Three formats share `.json`, and recordings of one stem share all their files' names."""
        size, _ = version_of(recording) or (None, None)
        return _hashed(recording.name, size, kind, self.options)


@dataclass(frozen=True)
class Delivery:
    recording: Path
    targets: Mapping[OutputFormat, Path | None]
    """What is yet to be written, where None is standard output."""
    heading: str = ""
    provenance: Provenance | None = None
    """Set if its files are to be recognised by a later run."""
    unrecorded: Sequence[Path] = ()
    """Files that are kept, though nothing says what options made them."""


def plan_deliveries(
    files: Mapping[Path, Path],
    kinds: Sequence[OutputFormat],
    output: Path | None,
    folder: Path | None,
    force: bool,
    provenance: Provenance | None = None,
) -> list[Delivery]:
    """`files` gives each one's place below `folder`. All is checked before any work is done."""
    if output and output.is_dir():
        output, folder = None, output
    if output and (folder or len(files) > 1):
        raise SetupError("--output takes one file's result; use --output-dir alone for several")
    if len(kinds) > 1 and not folder:
        raise SetupError("several formats need --output-dir")
    if not folder:
        _prepare([output] if output else [], files)
        # Several results in JSON are JSON Lines, which headings would break.
        headed = len(files) > 1 and not kinds[0].is_json
        return [Delivery(f, {kinds[0]: output}, heading=f"==> {f} <==\n" * headed) for f in files]
    targets = {
        file: {kind: folder / f"{stem}{kind.suffix_among(kinds)}" for kind in kinds}
        for file, stem in _stems(files).items()
    }
    _prepare([target for each in targets.values() for target in each.values()], files)
    return [_remaining(file, each, force, provenance) for file, each in targets.items()]


def as_text(result: str | dict[str, Any]) -> str:
    return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False) + "\n"


@contextlib.contextmanager
def whole_file(path: Path) -> Iterator[BinaryIO]:
    """A file appears only once it is whole, so a failure leaves an older one as it was."""
    in_place = path.is_symlink() or (path.exists() and not path.is_file())
    draft = path if in_place else path.with_name(f".{path.name}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            yield file
        draft.replace(path)
    except OSError as error:
        raise SetupError(f"cannot write {path}: {error.strerror}") from None
    finally:
        if not in_place:
            with contextlib.suppress(OSError):
                draft.unlink()


def write_result(delivery: Delivery, kind: OutputFormat, target: Path, text: str) -> None:
    with whole_file(target) as file:
        file.write(text.encode())
    if delivery.provenance:
        delivery.provenance.note(target, delivery.recording, kind)


def mark_outdated(delivery: Delivery) -> None:
    """Date its files before the recording, so that they do not count as done."""
    before = delivery.recording.stat().st_mtime - _COARSEST_CLOCK_S
    for target in delivery.targets.values():
        if target and target.is_file():
            os.utime(target, (before, before))


def _stems(files: Mapping[Path, Path]) -> dict[Path, Path]:
    """`talk.mp3` gives `talk.srt`, or `talk.mp3.srt` if there is a `talk.wav` too."""
    stems = {file: place.with_suffix("") for file, place in files.items()}
    counts = Counter(str(stem).casefold() for stem in stems.values())
    return {f: stem if counts[str(stem).casefold()] == 1 else files[f] for f, stem in stems.items()}


def _prepare(targets: Sequence[Path], files: Mapping[Path, Path]) -> None:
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


def _remaining(
    file: Path, targets: Mapping[OutputFormat, Path], force: bool, provenance: Provenance | None
) -> Delivery:
    due, unrecorded = {}, []
    for kind, target in targets.items():
        if force or not _is_newer(target, file):
            due[kind] = target
        elif not provenance or (matches := provenance.matches(target, file, kind)) is None:
            unrecorded.append(target)  # It may be a person's own work.
        elif not matches:
            due[kind] = target
    return Delivery(file, due, provenance=provenance, unrecorded=unrecorded)


def _hashed(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


def _is_newer(result: Path, recording: Path) -> bool:
    both = result.is_file() and recording.is_file()
    return both and result.stat().st_mtime >= recording.stat().st_mtime
