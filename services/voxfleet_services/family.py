"""What a model family provides. Its methods import heavy libraries only when called."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.runtime import Runtime
from voxfleet_shared.bus.tensors import Tensors
from voxfleet_shared.messages import (
    Capability,
    LanguageChanges,
    ModelCard,
    Role,
    TranscribeTask,
    WindowText,
)

_WEIGHTS = (
    ("model.safetensors", "model.safetensors.index.json", "model-*.safetensors"),
    ("pytorch_model.bin", "pytorch_model.bin.index.json", "pytorch_model-*.bin"),
)


@dataclass(frozen=True)
class Clip:
    """The fields are those of `EncodeTask`."""

    samples: NDArray[np.float32]
    exact: bool = False
    whole: bool = False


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


class Family(ABC):
    name: str
    model_types: tuple[str, ...]
    """The values of `model_type` in config.json that mean this family."""
    roles: tuple[Role, ...] = (Role.ENCODER, Role.DECODER)
    capabilities: tuple[Capability, ...]
    """The most that one of its checkpoints can do."""
    settings: Collection[str] = ()
    """The keys that it takes, of those that only some families do."""
    descriptions: tuple[str, ...] = ("config.json",)
    """The files that it reads besides the weights."""

    def downloads(self, roles: Collection[Role]) -> list[tuple[str, ...]]:
        """Sets of file patterns, in order of preference. The first that is complete is used."""
        return [(*self.descriptions, *weights) for weights in _WEIGHTS]

    def is_complete(self, checkpoint: Checkpoint, role: Role) -> bool:
        return checkpoint.has("config.json") and bool(checkpoint.weight_files())

    def references(self, checkpoint: Checkpoint) -> dict[str, str]:
        """The sources of the checkpoint's `parts`."""
        return {}

    @abstractmethod
    def describe(self, checkpoint: Checkpoint, context: int | None = None) -> ModelCard: ...

    @abstractmethod
    def prepare(self, checkpoint: Checkpoint) -> None:
        """Do ahead of time whatever the decoder's first load would otherwise wait for."""

    def load_tower(self, checkpoint: Checkpoint, runtime: Runtime) -> Tower:
        raise NotImplementedError

    def load_transcriber(self, checkpoint: Checkpoint, runtime: Runtime) -> Transcriber:
        """For a decoder that is not a language model."""
        raise NotImplementedError
