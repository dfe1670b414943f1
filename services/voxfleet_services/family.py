"""What a model family provides. Its methods import heavy libraries only when called."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.runtime import Runtime
from voxfleet_shared.bus.tensors import Tensors
from voxfleet_shared.messages import LanguageChanges, ModelCard, TranscribeTask, WindowText


@dataclass(frozen=True)
class Clip:
    samples: NDArray[np.float32]
    exact: bool = False


@dataclass(frozen=True)
class EncodedWindow:
    task: TranscribeTask
    embeddings: Tensors


Transcribed = WindowText | LanguageChanges


class Network(Protocol):
    batch_size: int
    """The most inputs that are worth running together on this device."""
    variant: str
    """The settings that change the output."""

    def warm_up(self) -> None:
        """Run one real inference."""


class Tower(Network, Protocol):
    def encode(self, clips: Sequence[Clip]) -> list[Tensors]: ...


class Transcriber(Network, Protocol):
    def transcribe(self, windows: Sequence[EncodedWindow]) -> list[Transcribed]: ...


class Family(Protocol):
    name: str
    model_types: tuple[str, ...]
    """The values of `model_type` in config.json that mean this family."""
    downloads: tuple[tuple[str, ...], ...]
    """Sets of file patterns, in order of preference. The first that is complete is used."""

    def is_complete(self, checkpoint: Checkpoint) -> bool: ...

    def describe(self, checkpoint: Checkpoint) -> ModelCard: ...

    def prepare(self, checkpoint: Checkpoint) -> None:
        """Do ahead of time whatever the first load would otherwise wait for."""

    def load_tower(self, checkpoint: Checkpoint, runtime: Runtime) -> Tower: ...

    def load_transcriber(self, checkpoint: Checkpoint, runtime: Runtime) -> Transcriber: ...
