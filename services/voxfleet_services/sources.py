"""Finds a model's files: in a folder, in the Hugging Face cache, or on the hub.

What is cached is used without asking the hub, so a fleet that has started once starts offline.
"""

import contextlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import httpx2
import huggingface_hub
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, LocalEntryNotFoundError

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.family import Family
from voxfleet_services.registry import family_named, family_of_type
from voxfleet_shared.config import ModelConfig
from voxfleet_shared.config_loading import is_folder_source
from voxfleet_shared.errors import SetupError

log = logging.getLogger(__name__)

_REFUSALS = (401, 403, 404, 451)


@dataclass(frozen=True)
class LocatedModel:
    family: Family
    checkpoint: Checkpoint


class _RefusedError(SetupError):
    pass


class _UnreachableError(SetupError):
    pass


def locate(config: ModelConfig, cache_dir: Path) -> LocatedModel:
    """Use the first source that the hub does not refuse, downloading it if need be."""
    family = family_named(config.family) if config.family else None
    refusals: list[str] = []
    for position, source in enumerate(config.source):
        try:
            model = _on_disk(source, family, cache_dir) or _download(source, family, cache_dir)
        except _RefusedError as error:
            refusals.append(error.message)
            continue
        except _UnreachableError:
            # Offline, a later source that is here is the one that an earlier run settled on.
            later = (_on_disk(each, family, cache_dir) for each in config.source[position + 1 :])
            if fallback := next(filter(None, later), None):
                return fallback
            raise
        if refusals:
            log.warning("using %s, because %s", source, "; ".join(refusals))
        return model
    raise SetupError("; ".join(refusals))


def _on_disk(source: str, family: Family | None, cache_dir: Path) -> LocatedModel | None:
    if not is_folder_source(source):
        with contextlib.suppress(LocalEntryNotFoundError):
            return _from_hub(source, family, cache_dir, cached_only=True)
        return None
    folder = Path(source).expanduser().absolute()
    if not folder.is_dir():
        raise SetupError(f"the model folder {source} does not exist")
    checkpoint = Checkpoint(folder, source, cache_dir)
    family = family or _inferred_family(checkpoint)
    if not family.is_complete(checkpoint):
        raise _incomplete(source, family)
    return LocatedModel(family, checkpoint)


def _download(source: str, family: Family | None, cache_dir: Path) -> LocatedModel:
    try:
        huggingface_hub.model_info(source, timeout=30)  # Tells a refusal from an outage.
        log.info("downloading %s", source)
        return _from_hub(source, family, cache_dir, cached_only=False)
    except (OSError, httpx2.HTTPError) as error:
        cause = error if isinstance(error, HfHubHTTPError) else error.__cause__
        if isinstance(cause, HfHubHTTPError) and cause.response.status_code in _REFUSALS:
            raise _RefusedError(
                f"{source} is not a folder, and the hub refused it "
                f"(HTTP {cause.response.status_code}): check the name, or set HF_TOKEN"
            ) from None
        reason = str(error).partition("\n")[0]
        raise _UnreachableError(f"cannot download {source}: {reason}") from None


def _from_hub(
    source: str, family: Family | None, cache_dir: Path, *, cached_only: bool
) -> LocatedModel:
    def fetch(patterns: Sequence[str]) -> Checkpoint:
        try:
            folder = huggingface_hub.snapshot_download(
                source,
                allow_patterns=list(patterns),
                ignore_patterns=["*/*"],
                local_files_only=cached_only,
            )
        except HFValidationError:
            raise SetupError(f"{source} is neither a folder nor a name like owner/model") from None
        return Checkpoint(Path(str(folder)), source, cache_dir)

    family = family or _inferred_family(fetch(["config.json"]))
    for patterns in family.downloads:
        checkpoint = fetch(patterns)
        if family.is_complete(checkpoint):
            return LocatedModel(family, checkpoint)
    raise LocalEntryNotFoundError(source) if cached_only else _incomplete(source, family)


def _inferred_family(checkpoint: Checkpoint) -> Family:
    model_type = checkpoint.read_json("config.json").get("model_type", "")
    return family_of_type(model_type, checkpoint.source)


def _incomplete(source: str, family: Family) -> SetupError:
    return SetupError(
        f"{source} is not a whole {family.name} checkpoint in the Hugging Face layout: "
        "it needs config.json, the tokenizer's files and the weights"
    )
