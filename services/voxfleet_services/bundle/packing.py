"""Copies models into a bundle's draft, with all that they refer to and are converted to."""

import hashlib
import itertools
import os
import re
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from voxfleet_services.bundle.manifest import CONFIG, MODELS, Entry, File, Manifest
from voxfleet_services.bundle.settings import config_text
from voxfleet_services.checkpoint import DERIVED, Checkpoint
from voxfleet_services.registry import family_named
from voxfleet_services.sources import LocatedModel, locate
from voxfleet_shared.config import ModelConfig, Settings
from voxfleet_shared.config_loading import is_folder_source, load_config_file
from voxfleet_shared.errors import SetupError

_BLOCK_BYTES = 1 << 22


def pack(
    draft: Path, settings: Settings, models: Mapping[str, LocatedModel], voices: set[str]
) -> None:
    """The models' voices must have been fetched."""
    packer = _Packer(draft)
    configs = {name: packer.add_model(model, voices) for name, model in models.items()}
    (draft / CONFIG).write_text(config_text(settings, configs), encoding="utf-8")
    # Reading it back as a fleet would also shows that nothing was left behind.
    for config in load_config_file(draft / CONFIG).models.values():
        packer.add_conversions(config)


class _Packer:
    def __init__(self, draft: Path) -> None:
        self._draft = draft
        self._manifest = Manifest(sources={})
        self._folders: dict[Path, str] = {}
        """What the bundle calls each source that is a folder."""

    def add_model(self, model: LocatedModel, voices: set[str]) -> ModelConfig:
        """Returns its settings within the bundle."""
        checkpoint, family = model.checkpoint, model.family
        source = self._add(checkpoint, family.files(checkpoint, voices))
        parts = {
            part: self._add(each, _files_of_part(part, each))
            for part, each in checkpoint.parts.items()
        }
        decoder = parts.pop("decoder") if model.config.decoder_source else None
        self._manifest.sources[source].parts |= parts
        self._manifest.write(self._draft)
        resolved = {"source": [source], "family": family.name, "decoder_source": decoder}
        return model.config.model_copy(update=resolved)

    def add_conversions(self, config: ModelConfig) -> None:
        with tempfile.TemporaryDirectory(dir=self._draft) as cache_dir:
            model = locate(config, Path(cache_dir))
            model.family.prepare(model.checkpoint)
            for path in sorted(Path(cache_dir).glob(f"{DERIVED}/*/*")):
                name = str(path.relative_to(cache_dir))
                self._manifest.converted[name] = _copy(path, self._draft / name)
        self._manifest.write(self._draft)

    def _add(self, checkpoint: Checkpoint, names: Iterable[str]) -> str:
        source = self._source_for(checkpoint)
        entry = self._manifest.sources[source]
        if entry.commit != checkpoint.commit:
            raise SetupError(f"{source} changed on the hub during the pull; pull again")
        for name in sorted(set(names).difference(entry.files)):
            if os.path.normpath(name).startswith(("/", "../")):
                raise SetupError(f"{checkpoint.source} names {name}, which is outside it")
            original = checkpoint.folder / name
            entry.files[name] = _copy(original, self._draft / entry.folder / name)
            checkpoint.require_intact(original)
        return source

    def _source_for(self, checkpoint: Checkpoint) -> str:
        """Its key in the manifest, which gets an entry for it if there is none."""
        source, entries = checkpoint.source, self._manifest.sources
        if is_folder_source(source):
            original = checkpoint.folder.resolve()
            folder = self._free_folder(original.name)
            source = self._folders.setdefault(original, f"./{folder}")
        else:
            folder = self._free_folder(source)
        entries.setdefault(source, Entry(folder=folder, commit=checkpoint.commit))
        return source

    def _free_folder(self, name: str) -> str:
        """Case is ignored, as some of the file systems that a bundle travels on do."""
        taken = {entry.folder.lower() for entry in self._manifest.sources.values()}
        first = f"{MODELS}/" + re.sub(r"[^\w.@-]", "--", name)
        choices = itertools.chain([first], (f"{first}-{n}" for n in itertools.count(2)))
        return next(each for each in choices if each.lower() not in taken)


def _files_of_part(part: str, checkpoint: Checkpoint) -> list[str]:
    return ["config.json"] if part == "text_config" else family_named("text").files(checkpoint, ())


def _copy(original: Path, copy: Path) -> File:
    """Only the content: not a link, nor permissions that would shut out the fleet's user."""
    digest = hashlib.sha256()
    copy.parent.mkdir(parents=True, exist_ok=True)
    with original.open("rb") as reader, copy.open("wb") as writer:
        while block := reader.read(_BLOCK_BYTES):
            digest.update(block)
            writer.write(block)
        return File(size=writer.tell(), sha256=digest.hexdigest())
