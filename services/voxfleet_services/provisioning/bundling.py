"""Writes a bundle: the models, the checkpoints they refer to, their conversions and a config.

All is written to a staging folder and then published, so an incomplete bundle never looks complete.
The staging folder is inside the destination, which may be the root of a volume.
"""

import contextlib
import fcntl
import hashlib
import itertools
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from voxfleet_services.checkpoint import DERIVED, Checkpoint, bundle
from voxfleet_services.provisioning.sources import LocatedModel, fetch_models, locate, wanted_voices
from voxfleet_services.registry import family_named
from voxfleet_shared.config import ModelConfig, Settings
from voxfleet_shared.config_loading import is_folder_source, is_url_source, load_config_file
from voxfleet_shared.errors import SetupError

log = logging.getLogger(__name__)

STAGING = ".voxfleet-unfinished"
_NEW_VOLUME_ENTRIES = {"lost+found"}
_BLOCK_BYTES = 1 << 22
_BUNDLED_SETTINGS = {"models", "defaults", "replicas", "voices", "lexicon"}
"""An allow-list, so that a setting added later cannot leak a secret into a bundle."""
_SECRET_ARGUMENTS = ("hf_token", "api_key")
_CONFIG_HEADER = (
    "# Written by voxfleet pull --to, which replaces it. Add settings as VOXFLEET_* variables.\n"
)


def write_bundle(
    folder: Path, settings: Settings, voices: Collection[str]
) -> dict[str, LocatedModel]:
    """Bundle the configured models and voices, and `voices` too. Return the originals."""
    with staging_bundle(folder) as staging:
        models = fetch_models(settings, voices)
        log.info("copying and converting")
        packer = _Packer(staging)
        wanted = wanted_voices(models.values(), settings.named_voices().union(voices))
        configs = {name: packer.add_model(model, wanted) for name, model in models.items()}
        (staging / bundle.CONFIG).write_text(_config_text(settings, configs), encoding="utf-8")
        # Loading the config, as a fleet would, also proves that no file was left out.
        for config in load_config_file(staging / bundle.CONFIG).models.values():
            packer.add_conversions(config)
        for model in models.values():
            packer.add_exports(model)
    return models


class _Packer:
    def __init__(self, staging: Path) -> None:
        self._staging = staging
        self._manifest = bundle.Manifest(sources={})
        self._manifest.write(staging)
        self._folders: dict[Path, str] = {}
        """The name in the bundle of each source that is a local folder."""

    def add_model(self, model: LocatedModel, voices: set[str]) -> ModelConfig:
        """Copy the model, and return its settings within the bundle."""
        checkpoint, family = model.checkpoint, model.family
        if checkpoint.absence or model.card.remote:  # A remote source loses its credentials here.
            return model.config.model_copy(update={"source": [checkpoint.source]})
        source = self._add(checkpoint, family.files(checkpoint, voices))
        parts = {
            part: self._add(each, _files_of_part(part, each))
            for part, each in checkpoint.parts.items()
        }
        decoder = parts.pop("decoder") if model.config.decoder_source else None
        segmentation = parts.pop("segmentation", None)
        self._manifest.sources[source].parts |= parts
        self._manifest.write(self._staging)
        resolved = {"source": [source], "family": family.name, "decoder_source": decoder}
        return model.config.model_copy(update=resolved | {"segmentation_source": segmentation})

    def add_conversions(self, config: ModelConfig) -> None:
        with tempfile.TemporaryDirectory(dir=self._staging) as cache_dir:
            model = locate(config, Path(cache_dir))
            model.family.prepare(model.checkpoint)
            self._add_derived(Path(cache_dir).glob(f"{DERIVED}/*/"))

    def add_exports(self, model: LocatedModel) -> None:
        """They take minutes to make, so they come from the cache."""
        self._add_derived(model.export(model.family.roles, default_device="cpu"))

    def _add_derived(self, folders: Iterable[Path]) -> None:
        for path in sorted(path for folder in folders for path in folder.iterdir()):
            if (
                name := f"{DERIVED}/{path.parent.name}/{path.name}"
            ) not in self._manifest.converted:
                self._manifest.converted[name] = _copy_file(path, self._staging / name)
        self._manifest.write(self._staging)

    def _add(self, checkpoint: Checkpoint, names: Iterable[str]) -> str:
        source = self._source_for(checkpoint)
        entry = self._manifest.sources[source]
        if entry.commit != checkpoint.commit:
            raise SetupError(f"{source} changed on the hub during the pull; pull again")
        for name in sorted(set(names).difference(entry.files)):
            if os.path.normpath(name).startswith(("/", "../")):
                raise SetupError(f"{checkpoint.source} names {name}, which is outside it")
            original = checkpoint.folder / name
            entry.files[name] = _copy_file(original, self._staging / entry.folder / name)
            checkpoint.require_intact(original)
        return source

    def _source_for(self, checkpoint: Checkpoint) -> str:
        """Return the checkpoint's key in the manifest, adding an entry if there is none."""
        source, entries = checkpoint.source, self._manifest.sources
        if is_folder_source(source):
            original = checkpoint.folder.resolve()
            folder = self._unused_folder(original.name)
            source = self._folders.setdefault(original, f"./{folder}")
        else:
            folder = self._unused_folder(source)
        entries.setdefault(source, bundle.BundledSource(folder=folder, commit=checkpoint.commit))
        return source

    def _unused_folder(self, name: str) -> str:
        """Ignore case, because a bundle may be copied to a case-insensitive file system."""
        taken = {entry.folder.lower() for entry in self._manifest.sources.values()}
        first = f"{bundle.MODELS}/" + re.sub(r"[^\w.@-]", "--", name)
        choices = itertools.chain([first], (f"{first}-{n}" for n in itertools.count(2)))
        return next(each for each in choices if each.lower() not in taken)


def _files_of_part(part: str, checkpoint: Checkpoint) -> list[str]:
    if checkpoint.weight_names:
        return list(checkpoint.weight_names)
    return ["config.json"] if part == "text_config" else family_named("text").files(checkpoint, ())


def _copy_file(original: Path, copy: Path) -> bundle.BundledFile:
    """Copy only the content: no symlink, nor permissions that could lock out the fleet's user."""
    digest = hashlib.sha256()
    copy.parent.mkdir(parents=True, exist_ok=True)
    with original.open("rb") as reader, copy.open("wb") as writer:
        while block := reader.read(_BLOCK_BYTES):
            digest.update(block)
            writer.write(block)
        return bundle.BundledFile(size=writer.tell(), sha256=digest.hexdigest())


def _config_text(settings: Settings, models: Mapping[str, ModelConfig]) -> str:
    """The bundle's config: what is served, but not where or to whom.

    `models` must have the sources by which the bundle knows them.
    """
    bundled = settings.model_copy(update={"models": dict(models)})
    tree = bundled.model_dump(mode="json", include=_BUNDLED_SETTINGS, exclude_defaults=True)
    defaults = Settings()
    left_out = [
        key for key, it in settings if key not in _BUNDLED_SETTINGS and it != getattr(defaults, key)
    ]
    for name, model in tree["models"].items():
        model.pop("bundle", None)
        [model["source"]] = model["source"]
        if model.pop("api_key", None):
            left_out.append(f"models.{name}.api_key")
        if any(is_url_source(it) and re.search("[@?]", it) for it in settings.models[name].source):
            left_out.append(f"the credentials and query in models.{name}.source")
        for section in ("vllm_args", "extra_body"):
            arguments = model.get(section, {})
            for key in [key for key, value in arguments.items() if _is_private(key, value)]:
                del arguments[key]
                left_out.append(f"models.{name}.{section}.{key}")
    if left_out:
        log.warning("not in the bundle, so set them where it runs: %s", ", ".join(left_out))
    text = yaml.safe_dump({"bundle": "."} | tree, sort_keys=False, allow_unicode=True)
    return _CONFIG_HEADER + text


def _is_private(key: str, value: Any) -> bool:
    """Whether the value holds a secret, or a path on this machine."""
    if key in _SECRET_ARGUMENTS:
        return True
    if isinstance(value, dict):
        return any(_is_private(*item) for item in value.items())
    if isinstance(value, list):
        return any(_is_private(key, each) for each in value)
    return isinstance(value, str) and value.startswith(("/", "~"))


@contextlib.contextmanager
def staging_bundle(folder: Path) -> Iterator[Path]:
    """Yield an empty staging folder, and publish it on success. Until then the old bundle stays."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with _open_descriptor(folder) as descriptor:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise SetupError(f"another pull is writing to {folder}") from None
            names = {path.name for path in folder.iterdir()} - _NEW_VOLUME_ENTRIES
            if names and names.isdisjoint({bundle.MANIFEST, STAGING}):
                advice = "give a new or empty folder"
                raise SetupError(f"{folder} is not a bundle, and holds {min(names)}; {advice}")
            staging = _make_empty(folder / STAGING)
            try:
                yield staging
            except BaseException:
                _abandon(staging)
                raise
            _publish(staging, folder)
    except OSError as error:
        raise SetupError(f"cannot write a bundle to {folder}: {error}") from None


@contextlib.contextmanager
def _open_descriptor(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _make_empty(staging: Path) -> Path:
    """Never remove the folder itself: it may be all that marks its parent as a bundle."""
    staging.mkdir(exist_ok=True)
    for path in staging.iterdir():
        _remove(path)
    return staging


def _abandon(staging: Path) -> None:
    _make_empty(staging)
    if (staging.parent / bundle.MANIFEST).exists() or not (staging.parent / bundle.MODELS).exists():
        staging.rmdir()


def _publish(staging: Path, folder: Path) -> None:
    """Remove the config first and restore it last, so that no fleet starts from half a bundle."""
    for path in staging.rglob("*"):
        _sync(path)
    names = (bundle.MODELS, DERIVED, bundle.MANIFEST, bundle.CONFIG)
    for name in reversed(names):
        _remove(folder / name)
    for name in names:
        _sync(folder)
        if (staging / name).exists():
            (staging / name).rename(folder / name)
    shutil.rmtree(staging)
    _sync(folder)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    with _open_descriptor(path) as descriptor:
        os.fsync(descriptor)
