"""Where `voxfleet transcribe` puts each result."""

import json
from collections import Counter
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Any

from voxfleet_shared.errors import SetupError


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

    @classmethod
    def implied_by(cls, output: Path | None) -> "OutputFormat":
        suffix = output.suffix.lower() if output else ""
        return next((each for each in cls if each.suffix == suffix), cls.TEXT)


def destinations(
    files: Sequence[Path], output: Path | None, folder: Path | None, kind: OutputFormat
) -> dict[Path, Path | None]:
    """Each file's destination, where None is standard output. Checked before any work is done."""
    if output and output.is_dir():
        output, folder = None, output
    if output and (folder or len(files) > 1):
        raise SetupError("--output takes one file's result; use --output-dir alone for several")
    targets: dict[Path, Path | None]
    targets = _in_folder(files, folder, kind) if folder else dict.fromkeys(files, output)
    inputs = {file.resolve() for file in files}
    for target, count in Counter(filter(None, targets.values())).items():
        if count > 1:
            raise SetupError(f"{count} of the files would be written to {target}")
        if target.resolve() in inputs:
            raise SetupError(f"the result would overwrite the recording {target}")
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise SetupError(f"cannot create {target.parent}: {error.strerror}") from None
    return targets


def as_text(result: str | dict[str, Any]) -> str:
    return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False) + "\n"


def _in_folder(files: Sequence[Path], folder: Path, kind: OutputFormat) -> dict[Path, Path | None]:
    """`talk.mp3` gives `talk.srt`, or `talk.mp3.srt` if there is a `talk.wav` too."""
    stems = Counter(file.stem.casefold() for file in files)
    return {
        file: folder
        / ((file.stem if stems[file.stem.casefold()] == 1 else file.name) + kind.suffix)
        for file in files
    }
