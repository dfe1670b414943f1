"""Digests of model files, computed once for as long as a file is unchanged.

Hashing gigabytes takes seconds, so a digest is cached in memory and in `cache_dir`, keyed by the
file's path, size and times. Any write changes the ctime, which no program can set back.
"""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path

_DIGEST = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_ALGORITHMS = {40: ("git-sha1", "sha1"), 64: ("sha256", "git-sha256")}
"""By digest length. The hub uses the first; a mirror or a newer repository may use the second."""
_MAX_SYMLINKS = 8

_in_memory: dict[Path, str] = {}
_rehashed: ContextVar[set[Path] | None] = ContextVar("rehashed", default=None)


def file_digest(path: Path, cache_dir: Path, algorithm: str = "sha256") -> str:
    stat = path.stat()
    identity = f"{path.resolve()} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns} {algorithm}"
    entry = cache_dir / "digests" / hashlib.sha256(os.fsencode(identity)).hexdigest()
    rehashed = _rehashed.get()
    is_trusted = rehashed is None or entry in rehashed
    if not (is_trusted and (digest := _in_memory.get(entry) or _read_cached(entry))):
        digest = _hash(path, algorithm)
        with contextlib.suppress(OSError):  # A read-only cache only costs time.
            entry.parent.mkdir(parents=True, exist_ok=True)
            entry.write_text(digest)  # `_read_cached` rejects one that is half written.
    if rehashed is not None:
        rehashed.add(entry)
    _in_memory[entry] = digest
    return digest


def has_digest(path: Path, expected: str, cache_dir: Path) -> bool:
    """False if the file is missing."""
    algorithms = _ALGORITHMS.get(len(expected), ())
    try:
        return any(file_digest(path, cache_dir, each) == expected for each in algorithms)
    except FileNotFoundError:
        return False


@contextlib.contextmanager
def rehashing() -> Iterator[None]:
    """Bypass the cache once for each file, because a failing disk changes no file's times."""
    token = _rehashed.set(set())
    try:
        yield
    finally:
        _rehashed.reset(token)


def blob_digest(path: Path) -> str | None:
    """The digest in the name of the hub cache's blob, which may be several symlinks away."""
    for _ in range(_MAX_SYMLINKS):
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
        if path.parent.name == "blobs" and _DIGEST.fullmatch(path.name):
            return path.name
    return None


def _hash(path: Path, algorithm: str) -> str:
    with path.open("rb") as file:
        # Otherwise a power cut could zero a download that was verified only in the page cache.
        with contextlib.suppress(OSError):  # Some read-only file systems refuse.
            os.fsync(file.fileno())
        size = os.fstat(file.fileno()).st_size
        header = b"blob %d\0" % size if algorithm.startswith("git-") else b""
        hasher = hashlib.new(algorithm.removeprefix("git-"), header, usedforsecurity=False)
        return hashlib.file_digest(file, lambda: hasher).hexdigest()


def _read_cached(entry: Path) -> str | None:
    with contextlib.suppress(OSError, ValueError):
        if _DIGEST.fullmatch(digest := entry.read_text()):
            return digest
    return None
