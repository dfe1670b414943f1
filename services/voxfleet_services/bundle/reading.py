"""Finds checkpoints in a bundle. Nothing here writes to it."""

from pathlib import Path

from voxfleet_services.bundle.manifest import Entry, File, Manifest
from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.digests import has_digest
from voxfleet_shared.config_loading import is_folder_source
from voxfleet_shared.errors import SetupError


class Bundle:
    def __init__(self, folder: Path) -> None:
        """Raises unless every file is there, at its size."""
        self.folder = folder
        self.manifest = Manifest.read(folder)
        for name, file in self.manifest.files():
            self._check_size(name, file)

    def verify(self, cache_dir: Path) -> None:
        """Every file, where a start verifies only those of the models that it loads."""
        for name, file in self.manifest.files():
            try:
                is_intact = has_digest(self.folder / name, file.sha256, cache_dir)
            except OSError as error:
                raise self._damaged(f"cannot read {name}: {error.strerror}") from None
            if not is_intact:
                raise self._damaged(f"{name} does not have the SHA-256 in the manifest")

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
        """A checkpoint's own references may be paths on the machine that pulled it."""
        named = entry.parts if (entry := self._entry(source)) else {}
        return {
            part: str(self.folder / each) if each.startswith(".") else each
            for part, each in named.items()
        }

    def _entry(self, source: str) -> Entry | None:
        entries = self.manifest.sources
        if source in entries or not is_folder_source(source):
            return entries.get(source)
        by_folder = {(self.folder / each.folder).resolve(): each for each in entries.values()}
        return by_folder.get(Path(source).expanduser().resolve())

    def _check_size(self, name: str, file: File) -> None:
        try:
            size = (self.folder / name).stat().st_size
        except OSError as error:
            raise self._damaged(f"cannot read {name}: {error.strerror}") from None
        if size != file.size:
            raise self._damaged(f"{name} has {size} bytes, not {file.size}")

    def _damaged(self, fault: str) -> SetupError:
        return SetupError(f"the bundle {self.folder} is damaged; copy or pull it again ({fault})")
