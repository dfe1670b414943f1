"""Counts the bytes of a model's downloads, for whoever is waiting for them."""

from contextvars import ContextVar
from typing import Any

from huggingface_hub.utils.tqdm import tqdm


class DownloadProgress:
    def __init__(self) -> None:
        self._sizes: dict[str, float] = {}
        self._done: dict[str, float] = {}

    @property
    def total_bytes(self) -> float:
        return sum(self._sizes.copy().values())  # Another thread may be adding to it.

    @property
    def fraction(self) -> float | None:
        """None unless a download is under way."""
        done, total = sum(self._done.copy().values()), self.total_bytes
        return done / total if done < total else None

    def expect(self, file: str, size: float) -> None:
        self._sizes[file] = size

    def finish(self, file: str) -> None:
        self._done[file] = self._sizes.get(file, 0)

    def bar_class(self, file: str) -> type[tqdm]:
        """The hub reports only to progress bars, of which a file may have several."""
        sizes, done = self._sizes, self._done

        class CountingBar(tqdm):
            def __init__(self, **options: Any) -> None:
                super().__init__(**options | {"disable": True})  # type: ignore[no-untyped-call]
                sizes[file] = max(sizes.get(file, 0), options.get("total") or 0)

            def update(self, n: float | None = 1) -> None:
                self.n += n or 0
                done[file] = min(max(done.get(file, 0), self.n), sizes[file])

        return CountingBar


PROGRESS = ContextVar[DownloadProgress | None]("download_progress", default=None)
"""If it is unset, the hub draws its own bars."""
