"""Reads a bundle: a relocatable folder of models from which a fleet starts offline.

Every path in its manifest is relative. Nothing here changes a published bundle;
`provisioning.bundling` makes one.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ValidationError

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.checkpoint.digests import has_digest
from voxfleet_shared.config_loading import is_folder_source
from voxfleet_shared.errors import SetupError
from voxfleet_shared.validation import describe_error

CONFIG = "voxfleet.yaml"
MANIFEST = "voxfleet.manifest.json"
MODELS = "models"


class BundledFile(BaseModel):
    size: int
    sha256: str


class BundledSource(BaseModel):
    folder: str
    commit: str | None
    """The hub commit that the files came from. A folder or a package has none."""
    parts: dict[str, str] = {}
    """The sources that its references were resolved to."""
    files: dict[str, BundledFile] = {}


class Manifest(BaseModel):
    format: Literal[1] = 1
    sources: dict[str, BundledSource]
    """Keyed by hub name or package. A local folder is keyed by its path in the bundle."""
    converted: dict[str, BundledFile] = {}

    @classmethod
    def read(cls, bundle: Path) -> Self:
        try:
            return cls.model_validate_json((bundle / MANIFEST).read_bytes())
        except OSError as error:
            reason = str(error.strerror)
        except ValidationError as error:
            reason = describe_error(error, cls, "key").message
        raise SetupError(
            f"{bundle} is not a whole bundle; make one with voxfleet pull --to "
            f"({MANIFEST}: {reason})"
        )

    def write(self, bundle: Path) -> None:
        (bundle / MANIFEST).write_text(self.model_dump_json(indent=2) + "\n", encoding="utf-8")

    def files(self) -> Iterator[tuple[str, BundledFile]]:
        for entry in self.sources.values():
            yield from ((f"{entry.folder}/{name}", file) for name, file in entry.files.items())
        yield from self.converted.items()


class Bundle:
    def __init__(self, folder: Path) -> None:
        """Raise unless every file exists and has the right size."""
        self.folder = folder
        self.manifest = Manifest.read(folder)
        for name, file in self.manifest.files():
            try:
                size = (folder / name).stat().st_size
            except OSError as error:
                raise self._damage_error(f"cannot read {name}: {error.strerror}") from None
            if size != file.size:
                raise self._damage_error(f"{name} has {size} bytes, not {file.size}")

    def verify(self, cache_dir: Path) -> None:
        """Check every file's digest. Start-up checks only the models that it loads."""
        for name, file in self.manifest.files():
            try:
                is_intact = has_digest(self.folder / name, file.sha256, cache_dir)
            except OSError as error:
                raise self._damage_error(f"cannot read {name}: {error.strerror}") from None
            if not is_intact:
                raise self._damage_error(f"{name} does not have the SHA-256 in the manifest")

    def checkpoint(self, source: str, cache_dir: Path) -> Checkpoint | None:
        if not (entry := self._entry(source)):
            return None
        folder = self.folder / entry.folder
        digests = {self.folder / name: file.sha256 for name, file in self.manifest.files()}
        checkpoint = Checkpoint(
            folder, source, cache_dir, commit=entry.commit, bundle=self.folder, digests=digests
        )
        for name in entry.files:
            checkpoint.require_intact(folder / name)
        return checkpoint

    def parts(self, source: str) -> dict[str, str]:
        """The resolved references. The checkpoint's own may be paths on another machine."""
        named = entry.parts if (entry := self._entry(source)) else {}
        return {
            part: str(self.folder / each) if each.startswith(".") else each
            for part, each in named.items()
        }

    def _entry(self, source: str) -> BundledSource | None:
        entries = self.manifest.sources
        if source in entries or not is_folder_source(source):
            return entries.get(source)
        by_folder = {(self.folder / each.folder).resolve(): each for each in entries.values()}
        return by_folder.get(Path(source).expanduser().resolve())

    def _damage_error(self, reason: str) -> SetupError:
        return SetupError(f"the bundle {self.folder} is damaged; copy or pull it again ({reason})")
