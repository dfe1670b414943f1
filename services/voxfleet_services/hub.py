"""Fetches files from the Hugging Face hub or its cache, and tells a refusal from an outage.

A source is `owner/name` or `owner/name@REVISION`. Its folder in the cache is named after the commit
that the hub served the files from.
"""

import contextlib
import glob
import json
import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import httpx2
import huggingface_hub
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, LocalEntryNotFoundError
from huggingface_hub.utils import filter_repo_objects  # type: ignore[attr-defined]

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_shared.errors import SetupError

log = logging.getLogger(__name__)

_REFUSALS = (401, 403, 404, 451)
_COMMIT = re.compile(r"[0-9a-f]{40}")


class RefusedError(SetupError):
    pass


class UnreachableError(SetupError):
    pass


class NotCachedError(SetupError):
    pass


def cached(source: str, patterns: Sequence[str]) -> Path:
    """The folder may hold only some of the files."""
    try:
        return _snapshot(source, patterns, cached_only=True)
    except LocalEntryNotFoundError:
        raise NotCachedError(source) from None


def download(source: str, patterns: Sequence[str]) -> Path:
    """From the commit that the first file comes from: a mirror may list one and serve another.

    Files come one by one, in the caller's thread. `snapshot_download` has a pool of threads, which
    Ctrl-C waits for until their files are whole.
    """
    repository, revision = _split(source)
    with _explaining(source, f"{source} is not a folder, and the hub refused it"):
        # A download would hide which it was.
        commit = str(huggingface_hub.model_info(repository, revision=revision, timeout=30).sha)
        first, *others = _matching(_sizes(source), patterns)
        folder = _download_file(source, first, revision)
        if folder.name == commit and _is_listed(repository, commit):
            # This caches the commit's listing, by which `cached` knows an unfinished download.
            _snapshot(source, [glob.escape(first)], cached_only=False)
        for name in others:
            add_file(source, folder, name)
        return folder


def download_size(source: str, choices: Sequence[Sequence[str]]) -> tuple[int, int]:
    """The bytes of the largest choice of files, and how many of them are not yet cached."""
    repository, revision = _split(source)
    with _explaining(source, f"{source} is not a folder, and the hub refused it"):
        huggingface_hub.model_info(repository, revision=revision, timeout=30)  # As `download` does.
        sizes = _sizes(source)
    matches = (_matching(sizes, patterns) for patterns in choices)
    names = max(matches, key=lambda names: sum(sizes[name] for name in names))
    is_cached = huggingface_hub.try_to_load_from_cache
    absent = [n for n in names if not isinstance(is_cached(repository, n, revision=revision), str)]
    return sum(sizes[name] for name in names), sum(sizes[name] for name in absent)


def add_file(source: str, snapshot: Path, name: str) -> None:
    """Download one more file into a folder that `download` gave, from the same revision."""
    with _explaining(source, f"the hub refused {name} of {source}"):
        _download_file(source, name, snapshot.name)


def listed_digests(snapshot: Path) -> dict[Path, str]:
    """Of the large files, from the cached listing. A cache without links has no other record."""
    try:
        listing = json.loads((snapshot.parents[1] / "trees" / f"{snapshot.name}.json").read_bytes())
    except (OSError, ValueError):
        return {}
    files = listing.get("files", {}).items()
    return {snapshot / name: each["lfs_sha256"] for name, each in files if "lfs_sha256" in each}


def repair(checkpoint: Checkpoint, path: Path) -> None:
    """If one of its files is damaged, download that again.

    A failure is neither a refusal nor an outage, for then another model would take its place.
    """
    if checkpoint.is_intact(path):
        return
    source, name = checkpoint.source, str(path.relative_to(checkpoint.folder))
    log.warning("%s of %s is damaged, so downloading it again", name, source)
    try:
        _download_file(source, name, checkpoint.commit, force=True)
    except (OSError, ValueError, httpx2.HTTPError) as error:
        reason = str(error.__cause__ or error).partition("\n")[0]
        raise SetupError(f"{path} is damaged, and cannot be downloaded again: {reason}") from None
    if not checkpoint.is_intact(path):
        raise SetupError(f"the hub serves a damaged {name} of {source}: its digest is wrong")


def _split(source: str) -> tuple[str, str | None]:
    repository, at, revision = source.partition("@")
    if at and not re.fullmatch(r"[\w+-]+([./][\w+-]+)*", revision):
        raise SetupError(f"{source} should end in a commit, a tag or a branch after its @")
    return repository, revision or None


def _download_file(source: str, name: str, revision: str | None, force: bool = False) -> Path:
    """Returns the folder of the commit that it came from."""
    repository = _split(source)[0]
    path = huggingface_hub.hf_hub_download(
        repository, name, revision=revision, force_download=force
    )
    folder = Path(str(path)).parents[name.count("/")]
    if revision and _COMMIT.fullmatch(revision) and folder.name != revision:
        raise SetupError(f"the hub served {name} of {source} from {folder.name}, not {revision}")
    return folder


def _snapshot(source: str, patterns: Sequence[str], cached_only: bool) -> Path:
    repository, revision = _split(source)
    try:
        folder = huggingface_hub.snapshot_download(
            repository,
            revision=revision,
            allow_patterns=list(patterns),
            ignore_patterns=_unwanted(patterns),
            local_files_only=cached_only,
        )
    except HFValidationError:
        raise SetupError(f"{source} is neither a folder nor a name like owner/model") from None
    return Path(str(folder))


def _is_listed(repository: str, commit: str) -> bool:
    """A snapshot needs the commit's files, and a mirror may name a commit that it does not hold."""
    try:
        return any(huggingface_hub.list_repo_tree(repository, revision=commit, recursive=True))
    except HfHubHTTPError as error:
        if error.response.status_code != httpx2.codes.NOT_FOUND:
            raise
        return False


def _sizes(source: str) -> dict[str, int]:
    repository, revision = _split(source)
    listed = huggingface_hub.list_repo_tree(repository, revision=revision, recursive=True)
    sizes = {each.path: each.size for each in listed if isinstance(each, huggingface_hub.RepoFile)}
    if not sizes:
        raise RefusedError(f"{source} has no files on the hub")
    return sizes


def _matching(sizes: dict[str, int], patterns: Sequence[str]) -> list[str]:
    """The names to download. There is always one, since only a file makes the commit's folder."""
    # The weights come last, so that an interrupted download does not pass for a whole one.
    names = sorted(sizes, key=sizes.__getitem__)
    wanted = filter_repo_objects(
        names, allow_patterns=list(patterns), ignore_patterns=_unwanted(patterns)
    )
    return list(wanted) or names[:1]


def _unwanted(patterns: Sequence[str]) -> list[str] | None:
    """A pattern's * would also reach into folders."""
    return None if any("/" in each for each in patterns) else ["*/*"]


@contextlib.contextmanager
def _explaining(source: str, refusal: str) -> Iterator[None]:
    try:
        yield
    except (OSError, httpx2.HTTPError) as error:
        cause = error if isinstance(error, HfHubHTTPError) else error.__cause__
        if isinstance(cause, HfHubHTTPError) and cause.response.status_code in _REFUSALS:
            raise RefusedError(
                f"{refusal} (HTTP {cause.response.status_code}): check the name, or set HF_TOKEN"
            ) from None
        reason = str(error).partition("\n")[0]
        raise UnreachableError(f"cannot download {source}: {reason}") from None
