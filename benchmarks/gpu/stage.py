"""What the benchmark needs of a stage."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.gpu.sizes import Config
from voxfleet_services.runtime import Runtime
from voxfleet_shared.config import Dtype


@dataclass(frozen=True)
class Setup:
    config: Config
    folder: Path
    """For the stage's own files."""
    runtime: Runtime
    eager: bool


@dataclass(frozen=True)
class Loaded:
    variant: str
    request: Callable[[np.random.Generator, float], Any]
    """Makes up one, for speech of so many seconds."""
    serve: Callable[[Sequence[Any]], list[NDArray[Any]]]
    """From the host's memory to the host's memory, so that the device has been waited for."""


@dataclass(frozen=True)
class Stage:
    name: str
    config: Config
    load: Callable[[Setup], AbstractContextManager[Loaded]]
    dtype: Dtype = "auto"
    needs: str | None = None
    """A module that a bare GPU host lacks."""
    needs_gpu: bool = False

    def lacks(self, device: str) -> str | None:
        if self.needs and not find_spec(self.needs):
            return self.needs
        return "a GPU" if self.needs_gpu and device == "cpu" else None
