"""The command's local files: finding recordings, and writing results atomically."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from voxfleet_shared.errors import SetupError

_AUDIO = (
    "aac ac3 aif aifc aiff al alaw amr ape au awb caf dss flac g722 gsm m4a m4b mka mp2 mp3 mpga "
    "oga ogg opus sln sph spx ul ulaw w64 wav weba wma wv"
)
_VIDEO = "3gp asf avi flv m2ts m4v mkv mov mp4 mpeg mpg mts mxf ogv ts vob webm wmv"
_SUFFIXES = {f".{name}" for name in f"{_AUDIO} {_VIDEO}".split()}


def find_recordings(arguments: Sequence[Path]) -> dict[Path, Path]:
    """Map each recording to its relative path in an output folder.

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
        if not (files := sorted(_walk_recordings(argument))):
            raise SetupError(f"{argument} holds no audio or video files")
        top = Path(argument.resolve().name if are_several else "")
        for file in files:
            found.setdefault(file, top / file.relative_to(argument))
    return found


def file_version(recording: Path) -> tuple[int, int] | None:
    """The size and modification time. A pipe or a missing file has none."""
    if not recording.is_file():
        return None
    status = recording.stat()
    return status.st_size, status.st_mtime_ns


def _walk_recordings(folder: Path) -> Iterator[Path]:
    """Skips hidden files and folders."""

    def fail(error: OSError) -> None:
        raise SetupError(f"cannot read {error.filename}: {error.strerror}")

    for parent, folders, names in os.walk(folder, onerror=fail):
        folders[:] = [name for name in folders if not name.startswith(".")]
        for path in (Path(parent, name) for name in names if not name.startswith(".")):
            if path.suffix.lower() in _SUFFIXES:
                yield path


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """The file appears only when complete, so a failure leaves an older one as it was."""
    in_place = path.is_symlink() or (path.exists() and not path.is_file())
    temporary = path if in_place else path.with_name(f".{path.name}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary.open("wb") as file:
            yield file
        temporary.replace(path)
    except OSError as error:
        raise SetupError(f"cannot write {path}: {error.strerror}") from None
    finally:
        if not in_place:
            with contextlib.suppress(OSError):
                temporary.unlink()
