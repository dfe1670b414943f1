"""A supervised process's place in the supervisor's private folder."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self


@dataclass(frozen=True)
class Slot:
    folder: Path
    name: str
    listener_fd: int
    """A socket that the supervisor holds open, so that no connection is refused in a restart."""

    def __str__(self) -> str:
        return f"{self.listener_fd}:{self.folder / self.name}"

    @classmethod
    def parse(cls, text: str) -> Self:
        descriptor, _, path = text.partition(":")
        return cls(Path(path).parent, Path(path).name, int(descriptor))

    @property
    def busy_marker(self) -> Path:
        return self.folder / "busy" / self.name

    @property
    def last_words(self) -> Path:
        """Why the process gave up. The supervisor says it once, however many share the cause."""
        return self.folder / f"{self.name}.error"
