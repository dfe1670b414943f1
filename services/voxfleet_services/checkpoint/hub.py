"""Fetches files from the Hugging Face hub or its cache, and tells a refusal from an outage.

A source is `owner/name` or `owner/name@REVISION`. Its snapshot folder in the cache is named after
the commit that the hub served the files from.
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
from voxfleet_services.checkpoint.progress import PROGRESS
from voxfleet_shared.config_loading import is_folder_source
from voxfleet_shared.errors import SetupError

log = logging.getLogger(__name__)

BRIEF_TIMEOUT_S = 5
"""How long a start with no network waits for something that it can do without."""

_REFUSAL_STATUSES = (401, 403, 404, 451)
_COMMIT = re.compile(r"[0-9a-f]{40}")


class RefusedError(SetupError):
    pass


class UnreachableError(SetupError):
    pass


class NotCachedError(SetupError):
    pass


def find_cached(source: str, patterns: Sequence[str]) -> Path:
    """Return the cached snapshot, which may hold only some of the files."""
    try:
        return _snapshot(source, patterns, cached_only=True)
    except LocalEntryNotFoundError:
        raise NotCachedError(source) from None


def download(source: str, patterns: Sequence[str]) -> Path:
    """Download the matching files, and return their snapshot folder.

    All come from the same commit as the first, because a mirror may list one commit and serve
    another. They are downloaded one by one in the caller's thread: `snapshot_download` uses a
    thread pool, and Ctrl-C would wait for its files to finish.
    """
    repository, revision = _split(source)
    with _translating_errors(source, f"{source} is not a folder, and the hub refused it"):
        # Ask first, because a failed download does not tell a refusal from an outage.
        commit = str(huggingface_hub.model_info(repository, revision=revision, timeout=30).sha)
        sizes = _file_sizes(source)
        first, *others = names = _select_files(sizes, patterns)
        if progress := PROGRESS.get():
            for name in names:
                progress.expect(f"{source}/{name}", sizes[name])
        folder = _download_file(source, first, revision)
        if folder.name == commit and _is_listed(repository, commit):
            # This caches the commit's listing, by which `find_cached` detects a partial download.
            _snapshot(source, [glob.escape(first)], cached_only=False)
        for name in others:
            add_file(source, folder, name)
        return folder


def download_size(source: str, choices: Sequence[Sequence[str]]) -> tuple[int, int]:
    """The bytes to download, and how many of them are not yet cached.

    That is the first choice of files if the hub lists them all by name, or else the largest.
    """
    repository, revision = _split(source)
    sizes = list_files(source)
    likely = choices[:1] if sizes.keys() >= set(choices[0]) else choices
    matches = (_select_files(sizes, patterns) for patterns in likely)
    names = max(matches, key=lambda names: sum(sizes[name] for name in names))
    is_cached = huggingface_hub.try_to_load_from_cache
    absent = [n for n in names if not isinstance(is_cached(repository, n, revision=revision), str)]
    return sum(sizes[name] for name in names), sum(sizes[name] for name in absent)


def list_files(source: str, timeout_s: float = 30) -> dict[str, int]:
    """Ask the hub for each file's size."""
    repository, revision = _split(source)
    with _translating_errors(source, f"{source} is not a folder, and the hub refused it"):
        # As `download` does.
        huggingface_hub.model_info(repository, revision=revision, timeout=timeout_s)
        return _file_sizes(source)


def is_on_hub(checkpoint: Checkpoint) -> bool:
    """Whether files that it lacks can be downloaded."""
    return not (checkpoint.absence or checkpoint.bundle or is_folder_source(checkpoint.source))


def fetch_file(checkpoint: Checkpoint, name: str) -> Path:
    """Verify a file. If the checkpoint is on the hub, download one that is absent or damaged."""
    path = checkpoint.folder / name
    if not is_on_hub(checkpoint):
        checkpoint.require_intact(path)
        return path
    if not checkpoint.has(name):
        add_file(checkpoint.source, checkpoint.folder, name)
    repair(checkpoint, path)
    return path


def add_file(source: str, snapshot: Path, name: str) -> None:
    """Download one more file into a folder that `download` gave, from the same revision."""
    with _translating_errors(source, f"the hub refused {name} of {source}"):
        _download_file(source, name, snapshot.name)


def listed_digests(snapshot: Path) -> dict[Path, str]:
    """The large files' digests, from the cached listing.

    A cache without symlinks has no other record of them.
    """
    try:
        listing = json.loads((snapshot.parents[1] / "trees" / f"{snapshot.name}.json").read_bytes())
    except (OSError, ValueError):
        return {}
    files = listing.get("files", {}).items()
    return {snapshot / name: each["lfs_sha256"] for name, each in files if "lfs_sha256" in each}


def repair(checkpoint: Checkpoint, path: Path) -> None:
    """Download the file again if it is damaged.

    A failure is raised as neither a refusal nor an outage, because either would let another source
    replace this model.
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
    """Return the snapshot folder of the commit that the file came from."""
    repository, file, progress = _split(source)[0], f"{source}/{name}", PROGRESS.get()
    bar_class = progress.bar_class(file) if progress else None
    try:
        path = huggingface_hub.hf_hub_download(
            repository, name, revision=revision, force_download=force, tqdm_class=bar_class
        )
    finally:
        if progress:
            progress.finish(file)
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
            ignore_patterns=_ignore_patterns(patterns),
            local_files_only=cached_only,
        )
    except HFValidationError:
        raise SetupError(f"{source} is neither a folder nor a name like owner/model") from None
    return Path(str(folder))


def _is_listed(repository: str, commit: str) -> bool:
    """Whether the hub lists the commit's files. A mirror may name a commit that it lacks."""
    try:
        return any(huggingface_hub.list_repo_tree(repository, revision=commit, recursive=True))
    except HfHubHTTPError as error:
        if error.response.status_code != httpx2.codes.NOT_FOUND:
            raise
        return False


def _file_sizes(source: str) -> dict[str, int]:
    repository, revision = _split(source)
    listed = huggingface_hub.list_repo_tree(repository, revision=revision, recursive=True)
    sizes = {each.path: each.size for each in listed if isinstance(each, huggingface_hub.RepoFile)}
    if not sizes:
        raise RefusedError(f"{source} has no files on the hub")
    return sizes


def _select_files(sizes: dict[str, int], patterns: Sequence[str]) -> list[str]:
    """The files to download: at least one, since only a file creates the snapshot folder."""
    # The weights come last, so that an interrupted download does not look complete.
    names = sorted(sizes, key=sizes.__getitem__)
    wanted = filter_repo_objects(
        names, allow_patterns=list(patterns), ignore_patterns=_ignore_patterns(patterns)
    )
    return list(wanted) or names[:1]


def _ignore_patterns(patterns: Sequence[str]) -> list[str] | None:
    """Exclude subfolders unless a pattern names one, because * also matches a slash."""
    return None if any("/" in each for each in patterns) else ["*/*"]


@contextlib.contextmanager
def _translating_errors(source: str, refusal: str) -> Iterator[None]:
    try:
        yield
    except (OSError, httpx2.HTTPError) as error:
        cause = error if isinstance(error, HfHubHTTPError) else error.__cause__
        if isinstance(cause, HfHubHTTPError) and cause.response.status_code in _REFUSAL_STATUSES:
            raise RefusedError(
                f"{refusal} (HTTP {cause.response.status_code}): check the name, or set HF_TOKEN"
            ) from None
        reason = str(error).partition("\n")[0]
        raise UnreachableError(f"cannot download {source}: {reason}") from None
