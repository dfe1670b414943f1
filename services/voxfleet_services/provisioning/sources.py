"""Locates a model's files: in a bundle, a folder, a package, the Hugging Face cache or the hub.

Cached files are used without asking the hub, so a fleet that has started once starts offline. Files
are verified against their digests first, and a damaged download is replaced.
"""

import base64
import contextlib
import glob
import importlib.metadata
import importlib.util
import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from voxfleet_services.checkpoint import Checkpoint, hub
from voxfleet_services.checkpoint.bundle import Bundle
from voxfleet_services.family import Family, RemoteFamily
from voxfleet_services.registry import FAMILIES, family_named, family_of
from voxfleet_services.runtime import Runtime
from voxfleet_shared.aliases import STOCK_VOICES
from voxfleet_shared.config import ModelConfig, Settings
from voxfleet_shared.config_loading import is_folder_source, is_url_source
from voxfleet_shared.errors import InvalidRequestError, SetupError
from voxfleet_shared.messages import ModelCard, Role
from voxfleet_shared.voice_blends import parse_blend

log = logging.getLogger(__name__)

T = TypeVar("T")

_SEGMENTATION_GRAPHS = ("onnx/model.onnx", "model.onnx")


@dataclass(frozen=True)
class LocatedModel:
    family: Family
    checkpoint: Checkpoint
    config: ModelConfig

    @cached_property
    def card(self) -> ModelCard:
        card = self.family.describe(self.checkpoint, self.config.context)
        card = self.family.configure(card, self.config)
        return card.model_copy(update={"generation": self.config.generation})

    @property
    def pinned_config(self) -> ModelConfig:
        """With the family and the one source that were found, so that all replicas agree."""
        card = self.card
        source = str(self.checkpoint.folder) if is_folder_source(card.source) else card.source
        sources = self.config.source if card.remote else [source]  # The card has no credentials.
        return self.config.model_copy(update={"family": card.family, "source": sources})

    def export(self, roles: Collection[Role], default_device: str) -> set[Path]:
        """Export the networks that the roles need on their devices, and return their folders."""
        placements = [self.config.placement(role) for role in roles if role in self.family.roles]
        runtimes = (
            Runtime(it.device or default_device, it.dtype or "auto", self.config.engine)
            for it in placements
        )
        return set(filter(None, (self.family.export(self.checkpoint, it) for it in runtimes)))

    def prepare(self) -> None:
        """Do all that a first load would. It may be on a machine without this one's GPU."""
        self.family.prepare(self.checkpoint)
        self.export(self.family.roles, default_device="cpu")


@dataclass(frozen=True)
class DownloadEstimate:
    source: str
    family: Family
    size: int
    """In bytes, without the models that it refers to."""
    missing: int


def locate(
    config: ModelConfig, cache_dir: Path, roles: Collection[Role] = tuple(Role)
) -> LocatedModel:
    """Use the first source that the hub does not refuse, downloading what the roles need."""
    if remote := _locate_remote(config, cache_dir):
        return remote
    locator = _Locator(config, cache_dir, roles)
    find = locator.find_optional if config.optional else locator.find
    try:
        return locator.with_any_segmentation(_from_first_source(config, find))
    except (hub.RefusedError, hub.UnreachableError) as error:
        if not (config.optional and config.family):
            raise
        absent = Checkpoint(
            cache_dir / "absent", config.source[0], cache_dir, absence=error.message
        )
        return LocatedModel(family_named(config.family), absent, config)


def describe_without_download(
    config: ModelConfig, cache_dir: Path, roles: Collection[Role]
) -> ModelCard:
    """The model's card, which is provisional unless its first source is on disk."""
    if config.bundle or _locate_remote(config, cache_dir):
        return locate(config, cache_dir, roles).card
    locator, source = _Locator(config, cache_dir, roles), config.source[0]
    with contextlib.suppress(hub.NotCachedError):
        model = locator.with_segmentation(locator.find(source, online=False), online=False)
        if model.family.is_downloaded(model.checkpoint):
            return model.card
    family = identify_family(config, cache_dir)
    _check_settings(config, family)
    if family.has_index:  # So that its voices can be listed.
        with contextlib.suppress(hub.RefusedError, hub.UnreachableError):
            return locator.find_optional(source, online=True).card
    card = family.provisional_card(source, cache_dir)
    return card.model_copy(update={"generation": config.generation})


def fetch_models(settings: Settings, voices: Collection[str]) -> dict[str, LocatedModel]:
    """Fetch each model, the voices behind OpenAI's names, the configured ones and `voices`."""
    models = {name: locate(each, settings.cache_dir) for name, each in settings.models.items()}
    wanted = wanted_voices(models.values(), settings.named_voices().union(voices))
    missing = wanted.difference(STOCK_VOICES)
    for model in models.values():
        for checkpoint in (model.checkpoint, *model.checkpoint.parts.values()):
            if not checkpoint.commit:  # A folder has no digests, but truncated weights fail this.
                checkpoint.shapes()
        own = {voice for names in model.card.voices.values() for voice in names}
        missing -= own
        # Voices that blend are small vectors. Any other is a model, so one language has to do.
        stock = list(model.card.stock_voices.values())[: None if model.card.blends_voices else 1]
        for voice in sorted((own & wanted).union(*(each.values() for each in stock))):
            model.family.fetch_voice(model.checkpoint, voice)
    if unknown := missing & wanted_voices(models.values(), voices):
        voiceless = (name for name, model in models.items() if model.card.lacks_voices)
        causes = "".join(f"; those of '{name}' could not be downloaded" for name in voiceless)
        raise SetupError(f"none of these models has the voice '{min(unknown)}'{causes}")
    if missing:  # They may be cloned voices, which are in data_dir.
        log.warning("none of these models has the voices %s", ", ".join(sorted(missing)))
    return models


def wanted_voices(models: Collection[LocatedModel], names: Collection[str]) -> set[str]:
    """The names, with each blend replaced by its parts if a model has all of them."""
    wanted = set(names)
    for card in (model.card for model in models if model.card.blends_voices):
        own = {voice for voices in card.voices.values() for voice in voices}
        for name in wanted - own:
            with contextlib.suppress(InvalidRequestError):  # It may be a cloned voice's name.
                if own.issuperset(parts := parse_blend(name)):
                    wanted = wanted - {name} | parts.keys()
    return wanted


def identify_family(config: ModelConfig, cache_dir: Path) -> Family:
    """Detect the model's family, downloading only the few files that identify it."""
    return _from_first_source(config, _Locator(config, cache_dir, ()).family)


def estimate_download(config: ModelConfig, cache_dir: Path, online: bool) -> DownloadEstimate:
    """What `locate` would find, and how much it would download."""
    if remote := _locate_remote(config, cache_dir):
        return DownloadEstimate(remote.checkpoint.source, remote.family, size=0, missing=0)
    locator = _Locator(config, cache_dir, tuple(Role))
    return _from_first_source(
        config, lambda source, ask: locator.estimate_download(source, ask and online)
    )


def _locate_remote(config: ModelConfig, cache_dir: Path) -> LocatedModel | None:
    family = family_named(config.family) if config.family else None
    if not isinstance(family, RemoteFamily):
        if any(map(is_url_source, config.source)):
            raise SetupError("only a model of the remote family can have a URL as its source")
        return None
    _check_settings(config, family)
    checkpoint = Checkpoint(cache_dir / "absent", family.address(config), cache_dir)
    return LocatedModel(family, checkpoint, config)


def _from_first_source(config: ModelConfig, find: Callable[[str, bool], T]) -> T:
    """`find` is given a source, and whether it may ask the hub."""

    def on_disk(source: str) -> T | None:
        with contextlib.suppress(hub.NotCachedError):
            return find(source, False)
        return None

    refusals: list[str] = []
    for position, source in enumerate(config.source):
        try:
            model = on_disk(source) or find(source, True)
        except hub.RefusedError as error:
            refusals.append(error.message)
            continue
        except (hub.UnreachableError, hub.NotCachedError):
            # Offline, a later source that is on disk is the one that an earlier run chose.
            later = map(on_disk, config.source[position + 1 :])
            if fallback := next(filter(None, later), None):
                return fallback
            raise
        if refusals:
            log.warning("using %s, because %s", source, "; ".join(refusals))
        return model
    raise hub.RefusedError("; ".join(refusals))


@dataclass(frozen=True)
class _Locator:
    config: ModelConfig
    cache_dir: Path
    roles: Collection[Role]

    @cached_property
    def bundle(self) -> Bundle | None:
        return Bundle(self.config.bundle) if self.config.bundle else None

    def estimate_download(self, source: str, online: bool) -> DownloadEstimate:
        family = self.family(source, online)
        _check_settings(self.config, family)
        choices = family.downloads(family.roles)
        if online:
            return DownloadEstimate(source, family, *hub.download_size(source, choices))
        files = _matching_files(self._checkpoint(source, family, online).folder, choices)
        size = sum(file.stat().st_size for file in files)
        return DownloadEstimate(source, family, size, missing=0)

    def find(self, source: str, online: bool) -> LocatedModel:
        family = self.family(source, online)
        _check_settings(self.config, family)
        checkpoint = self._checkpoint(source, family, online)
        named = {
            part: _resolve_reference(checkpoint, reference)
            for part, reference in family.references(checkpoint).items()
        }
        named |= self.bundle.parts(source) if self.bundle else {}
        if self.config.decoder_source:
            named["decoder"] = self.config.decoder_source
        parts = {part: self._part(part, reference, online) for part, reference in named.items()}
        return LocatedModel(family, replace(checkpoint, parts=parts), self.config)

    def find_optional(self, source: str, online: bool) -> LocatedModel:
        if online:
            hub.list_files(source, hub.BRIEF_TIMEOUT_S)
        model = self.find(source, online)
        _ = model.card  # It may need further downloads.
        return model

    def with_segmentation(self, model: LocatedModel, online: bool) -> LocatedModel:
        if not (source := self.config.segmentation_source):
            return model
        names = _SEGMENTATION_GRAPHS
        if_missing = f"{source} is not a segmentation model: it needs {' or '.join(names)}"
        choices = [[name] for name in names]
        found = self._fetch(source, choices, lambda it: it.has_any(names), if_missing, online)
        name = next(filter(found.has, names))
        parts = {"segmentation": replace(found, config_name=name, weight_names=(name,))}
        return replace(model, checkpoint=replace(model.checkpoint, parts=parts))

    def with_any_segmentation(self, model: LocatedModel) -> LocatedModel:
        """Diarization works without it, so a hub that lacks it does not stop the start."""
        try:
            with contextlib.suppress(hub.NotCachedError):
                return self.with_segmentation(model, online=False)
            hub.list_files(str(self.config.segmentation_source), hub.BRIEF_TIMEOUT_S)
            return self.with_segmentation(model, online=True)
        except (hub.RefusedError, hub.UnreachableError, hub.NotCachedError) as error:
            log.warning("diarization will have no segmentation model: %s", error.message)
            return model

    def family(self, source: str, online: bool) -> Family:
        if self.config.family:
            return family_named(self.config.family)
        markers = ["config.json", *(marker for family in FAMILIES for marker in family.markers)]
        if_missing = f"{source} has no config.json, nor any other file that tells its family"
        found = self._fetch(source, [markers], lambda it: it.has_any(markers), if_missing, online)
        return family_of(found)

    def _checkpoint(self, source: str, family: Family, online: bool) -> Checkpoint:
        roles = set(self.roles).intersection(family.roles)
        roles -= {Role.DECODER} if self.config.decoder_source else set()

        def is_complete(checkpoint: Checkpoint) -> bool:
            if is_folder_source(source):  # A folder may hold just one role, and cannot grow.
                return any(family.is_complete(checkpoint, role) for role in family.roles)
            return all(family.is_complete(checkpoint, role) for role in roles or family.roles[:1])

        if_missing = f"{source} is not a whole {family.name} checkpoint: it needs {family.contents}"
        if online and not is_folder_source(source):
            log.info("downloading %s", source)
        return self._fetch(source, family.downloads(roles), is_complete, if_missing, online)

    def _part(self, part: str, source: str, online: bool) -> Checkpoint:
        if part == "text_config" or (part == "decoder" and Role.DECODER not in self.roles):
            if_missing, config = f"{source} has no config.json", "config.json"
            return self._fetch(source, [[config]], lambda it: it.has(config), if_missing, online)
        if_missing = f"{source}, which is to be the model's {part}, has no weights"
        files = family_named("text").downloads(self.roles)
        return self._fetch(source, files, lambda it: bool(it.weight_files()), if_missing, online)

    def _fetch(
        self,
        source: str,
        choices: Sequence[Sequence[str]],
        is_complete: Callable[[Checkpoint], bool],
        if_missing: str,
        online: bool,
    ) -> Checkpoint:
        if checkpoint := self._find_local(source):
            for path in _matching_files(checkpoint.folder, choices):
                checkpoint.require_intact(path)
            if is_complete(checkpoint):
                return checkpoint
            raise SetupError(if_missing)
        for patterns in choices:
            folder = hub.download(source, patterns) if online else hub.find_cached(source, patterns)
            digests = hub.listed_digests(folder)
            checkpoint = Checkpoint(
                folder, source, self.cache_dir, commit=folder.name, digests=digests
            )
            # Of every choice, since files that another one fetched may be what suffices.
            for path in _matching_files(folder, choices):
                hub.repair(checkpoint, path)
            if is_complete(checkpoint):
                return checkpoint
        raise SetupError(if_missing) if online else hub.NotCachedError(source)

    def _find_local(self, source: str) -> Checkpoint | None:
        """None if the source is on the hub. With a bundle, the hub is never used."""
        if self.bundle and (checkpoint := self.bundle.checkpoint(source, self.cache_dir)):
            return checkpoint
        if folder := _local_folder(source):
            digests = {} if is_folder_source(source) else _installed_digests(source)
            return Checkpoint(folder, source, self.cache_dir, digests=digests)
        if self.bundle:
            held = ", ".join(self.bundle.manifest.sources)
            raise hub.RefusedError(
                f"{source} is not in the bundle {self.bundle.folder}, which holds {held}"
            )
        return None


def _local_folder(source: str) -> Path | None:
    """None if the source is on the hub."""
    if is_folder_source(source):
        if not (folder := Path(source).expanduser().absolute()).is_dir():
            raise SetupError(f"the model folder {source} does not exist")
        return folder
    if not any(source in family.packages for family in FAMILIES):
        return None
    if not (package := importlib.util.find_spec(source)) or not package.origin:
        raise SetupError(f"{source} is not installed; run: pip install --no-deps {source}")
    return Path(package.origin).parent


def _installed_digests(package: str) -> dict[Path, str]:
    """The digests in the package's RECORD."""
    return {
        Path(file.locate()): base64.urlsafe_b64decode(f"{file.hash.value}=").hex()
        for distribution in importlib.metadata.distributions(name=package)
        for file in distribution.files or ()
        if file.hash and file.hash.mode == "sha256"
    }


def _matching_files(folder: Path, choices: Sequence[Sequence[str]]) -> list[Path]:
    """Includes dangling symlinks, which `Path.glob` would leave out."""
    patterns = {pattern for choice in choices for pattern in choice}
    found = (glob.glob(each, root_dir=folder) for each in patterns)  # noqa: PTH207
    return sorted({folder / name for names in found for name in names})


def _resolve_reference(checkpoint: Checkpoint, reference: str) -> str:
    """Resolve a path against the checkpoint, not the working directory."""
    beside = checkpoint.folder / reference
    return str(beside) if reference.startswith(".") or beside.is_dir() else reference


def _check_settings(config: ModelConfig, family: Family) -> None:
    others = {key for each in FAMILIES for key in each.settings}.difference(family.settings)
    if given := config.model_dump(include=others, exclude_none=True):
        raise SetupError(f"the {family.name} family has no setting '{min(given)}'")
