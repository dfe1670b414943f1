"""What a model family provides. Its methods import heavy libraries only when called."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.llm.speech import SpeechModel
from voxfleet_services.runtime import Runtime
from voxfleet_shared.messages import Capability, ModelCard, Role
from voxfleet_shared.speech import AudioChunk, VocodeTask
from voxfleet_shared.tensor_format import Tensors
from voxfleet_shared.transcription import LanguageChanges, TranscribeTask, WindowText

_WEIGHTS = (
    ("model.safetensors", "model.safetensors.index.json", "model-*.safetensors"),
    ("pytorch_model.bin", "pytorch_model.bin.index.json", "pytorch_model-*.bin"),
)


@dataclass(frozen=True)
class Clip:
    """The fields are those of `EncodeTask`, and of the tensors that it names."""

    samples: NDArray[np.float32]
    exact: bool = False
    whole: bool = False
    spans: NDArray[np.int64] | None = None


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


class TextVocoder(Protocol):
    """Speaks a line of text whole, in one of its own voices."""

    variant: str

    def warm_up(self) -> None: ...

    def fetch(self, voice: str, or_default: bool) -> str:
        """Have the voice's files at hand, and name the voice. It runs beside the inference."""

    def say(self, text: str, voice: str, shared: bool = False) -> AudioChunk:
        """Two lines may run at once. One that is `shared` leaves half the cores to the other."""


@runtime_checkable
class TokenVocoder(Network, Protocol):
    """Clones a voice, and turns speech tokens into sound a hop at a time."""

    def enrol(self, sample: Tensors) -> Tensors: ...

    def hops(self, batch: Sequence[tuple[VocodeTask, Tensors]]) -> list[AudioChunk]:
        """Each comes with its voice, and sounds as it would alone."""


class Family(ABC):
    name: str
    model_types: tuple[str, ...] = ()
    """The values of `model_type` in config.json that mean this family."""
    markers: tuple[str, ...] = ()
    """Or else, patterns of the files that do."""
    packages: tuple[str, ...] = ()
    """Python packages that hold a checkpoint, and whose names are therefore sources."""
    roles: tuple[Role, ...] = (Role.ENCODER, Role.DECODER)
    capabilities: tuple[Capability, ...]
    """The most that one of its checkpoints can do."""
    settings: Collection[str] = ()
    """The keys that it takes, of those that only some families do."""
    ctranslate2_roles: tuple[Role, ...] = ()
    """Those that CTranslate2 runs on a GPU."""
    contents = "config.json, the tokenizer's files and the weights, in the Hugging Face layout"
    descriptions: tuple[str, ...] = ("config.json",)
    """The files that it reads besides the weights."""

    def downloads(self, roles: Collection[Role]) -> list[tuple[str, ...]]:
        """Sets of file patterns, in order of preference. The first that is complete is used."""
        return [(*self.descriptions, *weights) for weights in _WEIGHTS]

    def is_complete(self, checkpoint: Checkpoint, role: Role) -> bool:
        return checkpoint.has("config.json") and bool(checkpoint.weight_files())

    def files(self, checkpoint: Checkpoint, voices: Collection[str]) -> list[str]:
        """All that its roles read, to speak in those voices too. A bundle holds these."""
        return [*filter(checkpoint.has, self.descriptions), *checkpoint.weight_layout()]

    def references(self, checkpoint: Checkpoint) -> dict[str, str]:
        """The sources of the checkpoint's `parts`."""
        return {}

    @abstractmethod
    def describe(self, checkpoint: Checkpoint, context: int | None = None) -> ModelCard: ...

    @abstractmethod
    def prepare(self, checkpoint: Checkpoint) -> None:
        """Do ahead of time whatever the first load would otherwise wait for."""

    def load_tower(self, checkpoint: Checkpoint, runtime: Runtime) -> Tower:
        raise NotImplementedError

    def load_transcriber(self, checkpoint: Checkpoint, runtime: Runtime) -> Transcriber:
        """For a decoder that is not a language model."""
        raise NotImplementedError

    def load_speech_model(self, checkpoint: Checkpoint) -> SpeechModel:
        raise NotImplementedError

    def load_vocoder(self, checkpoint: Checkpoint, runtime: Runtime) -> TextVocoder | TokenVocoder:
        raise NotImplementedError

    def fetch_voice(self, checkpoint: Checkpoint, voice: str) -> None:
        """For a family whose own voices are downloaded one by one."""
        raise NotImplementedError
