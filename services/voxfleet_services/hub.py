"""Fetches files from the Hugging Face hub or its cache, and tells a refusal from an outage."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import httpx2
import huggingface_hub
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, LocalEntryNotFoundError
from huggingface_hub.utils import filter_repo_objects  # type: ignore[attr-defined]

from voxfleet_shared.errors import SetupError

_REFUSALS = (401, 403, 404, 451)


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
    with _explaining(source, f"{source} is not a folder, and the hub refused it"):
        # A download would hide which it was.
        commit = str(huggingface_hub.model_info(source, timeout=30).sha)
        if _is_listed(source, commit):
            return _snapshot(source, patterns, cached_only=False)
        return _from_branch(source, patterns)


def add_file(source: str, snapshot: Path, name: str) -> None:
    """Download one more file into a folder that `download` gave, from the same revision."""
    with _explaining(source, f"the hub refused {name} of {source}"):
        huggingface_hub.hf_hub_download(source, name, revision=snapshot.name)


def _snapshot(source: str, patterns: Sequence[str], cached_only: bool) -> Path:
    try:
        folder = huggingface_hub.snapshot_download(
            source,
            allow_patterns=list(patterns),
            ignore_patterns=_unwanted(patterns),
            local_files_only=cached_only,
        )
    except HFValidationError:
        raise SetupError(f"{source} is neither a folder nor a name like owner/model") from None
    return Path(str(folder))


def _is_listed(source: str, commit: str) -> bool:
    """A snapshot needs the commit's files, and a mirror may name a commit that it does not hold."""
    try:
        return any(huggingface_hub.list_repo_tree(source, revision=commit, recursive=True))
    except HfHubHTTPError as error:
        if error.response.status_code != httpx2.codes.NOT_FOUND:
            raise
        return False


def _from_branch(source: str, patterns: Sequence[str]) -> Path:
    """Downloads file by file, from the commit that the first one comes from."""
    listed = huggingface_hub.list_repo_tree(source, recursive=True)
    sizes = {each.path: each.size for each in listed if isinstance(each, huggingface_hub.RepoFile)}
    if not sizes:
        raise RefusedError(f"{source} has no files on the hub")
    # The weights come last, so that an interrupted download does not pass for a whole one.
    names = sorted(sizes, key=sizes.__getitem__)
    wanted = list(
        filter_repo_objects(
            names, allow_patterns=list(patterns), ignore_patterns=_unwanted(patterns)
        )
    )
    first, *others = wanted or names[:1]
    folder = Path(str(huggingface_hub.hf_hub_download(source, first))).parents[first.count("/")]
    for name in others:
        add_file(source, folder, name)
    return folder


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
