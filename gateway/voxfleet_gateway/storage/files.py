"""Atomic, durable writes: after a crash, or from another gateway, a write is whole or absent."""

import contextlib
import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

from voxfleet_shared.errors import DiskFullError, UnavailableError

TEMP_GLOB = "*.draft"
ABANDONED_AFTER_S = 3600
"""A temporary file or folder this old was left by a gateway that died."""


def temp_path_in(folder: Path) -> Path:
    return folder / f"{secrets.token_hex(16)}.draft"


def make_folder(folder: Path) -> None:
    """Create a folder that only the gateway's user can read, and that survives a power cut."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        fsync(folder.parent)


def replace_file(path: Path, *parts: bytes | memoryview) -> None:
    temp = temp_path_in(path.parent)
    try:
        with temp.open("wb") as file:
            file.writelines(parts)
        fsync(temp)
        temp.rename(path)
    finally:
        temp.unlink(missing_ok=True)
    fsync(path.parent)  # Otherwise a power cut could undo the rename.


@contextlib.contextmanager
def temp_folder(parent: Path) -> Iterator[Path]:
    """Yield a new folder, which is removed afterwards unless it has been published."""
    temp = temp_path_in(parent)
    temp.mkdir(mode=0o700)
    try:
        yield temp
    finally:
        discard(temp)


def discard(folder: Path) -> None:
    """Remove a folder. It is renamed first, so nobody can publish or read it half removed."""
    with contextlib.suppress(OSError):  # It has gone, or the disk is too full even for this.
        folder = folder.rename(temp_path_in(folder.parent))
    shutil.rmtree(folder, ignore_errors=True)


def publish(temp: Path, target: Path) -> bool:
    """Rename a folder into place, and return whether this writer was the first.

    No folder can be renamed over one that holds files, so this needs neither locks nor hard links.
    """
    for path in (*temp.iterdir(), temp):
        fsync(path)
    try:
        temp.rename(target)
    except OSError as error:
        if error.errno in (errno.EEXIST, errno.ENOTEMPTY):
            return False
        raise
    fsync(target.parent)
    return True


def fsync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextlib.contextmanager
def writing_to(location: str = "data_dir") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        kind = DiskFullError if is_disk_full(error) else UnavailableError
        raise kind(f"Cannot write to {location}: {error.strerror}.") from None
