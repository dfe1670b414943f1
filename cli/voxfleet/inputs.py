"""Which recordings `voxfleet transcribe` is given."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from voxfleet_shared.errors import SetupError

_AUDIO = (
    "aac ac3 aif aifc aiff al alaw amr ape au awb caf dss flac g722 gsm m4a m4b mka mp2 mp3 mpga "
    "oga ogg opus sln sph spx ul ulaw w64 wav weba wma wv"
)
_VIDEO = "3gp asf avi flv m2ts m4v mkv mov mp4 mpeg mpg mts mxf ogv ts vob webm wmv"
_SUFFIXES = {f".{name}" for name in f"{_AUDIO} {_VIDEO}".split()}


def recordings(arguments: Sequence[Path]) -> dict[Path, Path]:
    """Each recording, with its place below an output folder.

    A folder's subfolders are mirrored, and so is the folder itself if it is one of several.
    """
    found: dict[Path, Path] = {}
    are_several = sum(each.is_dir() for each in set(arguments)) > 1
    for argument in arguments:
        if not argument.exists():
            raise SetupError(f"{argument} does not exist")
        if not argument.is_dir():
            found.setdefault(argument, Path(argument.name))
            continue
        if not (files := sorted(_below(argument))):
            raise SetupError(f"{argument} holds no audio or video files")
        top = Path(argument.resolve().name if are_several else "")
        for file in files:
            found.setdefault(file, top / file.relative_to(argument))
    return found


def version_of(recording: Path) -> tuple[int, int] | None:
    """It changes when the file does. A pipe, or a file that has gone, has none."""
    if not recording.is_file():
        return None
    status = recording.stat()
    return status.st_size, status.st_mtime_ns


def _below(folder: Path) -> Iterator[Path]:
    """Hidden files and folders are passed over."""

    def refuse(error: OSError) -> None:
        raise SetupError(f"cannot read {error.filename}: {error.strerror}")

    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith(".")]
        for path in (Path(parent, name) for name in names if not name.startswith(".")):
            if path.suffix.lower() in _SUFFIXES:
                yield path
