"""Writing so that a crash, or another gateway, finds all of a thing or none of it."""

import contextlib
import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

from voxfleet_shared.errors import DiskFullError, UnavailableError

TEMP_GLOB = "*.draft"
ABANDONED_S = 3600
"""A draft this old was left by a gateway that died."""


def temp_path_in(folder: Path) -> Path:
    return folder / f"{secrets.token_hex(16)}.draft"


def make_folder(folder: Path) -> None:
    """For the gateway's user alone, and sure to outlast a power cut."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        sync(folder.parent)


def replace_file(path: Path, *parts: bytes | memoryview) -> None:
    draft = temp_path_in(path.parent)
    try:
        with draft.open("wb") as file:
            file.writelines(parts)
        sync(draft)
        draft.rename(path)
    finally:
        draft.unlink(missing_ok=True)
    sync(path.parent)  # Or a power cut could undo the renaming.


@contextlib.contextmanager
def temp_folder(parent: Path) -> Iterator[Path]:
    """It is removed, unless it has been published."""
    draft = temp_path_in(parent)
    draft.mkdir(mode=0o700)
    try:
        yield draft
    finally:
        discard(draft)


def discard(folder: Path) -> None:
    """It is renamed first, so that nobody can publish it, or read it, half removed."""
    with contextlib.suppress(OSError):  # It has gone, or the disk is too full even for this.
        folder = folder.rename(temp_path_in(folder.parent))
    shutil.rmtree(folder, ignore_errors=True)


def publish(draft: Path, target: Path) -> bool:
    """Returns whether this writer was the first.

    No folder can be renamed over one that holds files, so this needs neither locks nor hard links.
    """
    for path in (*draft.iterdir(), draft):
        sync(path)
    try:
        draft.rename(target)
    except OSError as error:
        if error.errno in (errno.EEXIST, errno.ENOTEMPTY):
            return False
        raise
    sync(target.parent)
    return True


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def is_out_of_room(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextlib.contextmanager
def writing_to(place: str = "data_dir") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        kind = DiskFullError if is_out_of_room(error) else UnavailableError
        raise kind(f"Cannot write to {place}: {error.strerror}.") from None
