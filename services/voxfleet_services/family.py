"""The interface of a model family. Its methods import heavy libraries only when called."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.runtime import Runtime
from voxfleet_shared.chat import ChatDelta, ChatTask
from voxfleet_shared.config import ModelConfig
from voxfleet_shared.errors import TaskFailedError
from voxfleet_shared.messages import Capability, ModelCard, Role
from voxfleet_shared.speech import AudioChunk, SynthesisTask, VocodeTask
from voxfleet_shared.tensor_format import Tensors
from voxfleet_shared.transcription import DecodedText, LanguageChanges, TranscribeTask

_WEIGHT_LAYOUTS = (
    ("model.safetensors", "model.safetensors.index.json", "model-*.safetensors"),
    ("pytorch_model.bin", "pytorch_model.bin.index.json", "pytorch_model-*.bin"),
)


@dataclass(frozen=True)
class AudioClip:
    """An encoder's input. The fields are those of `EncodeTask`, and of the tensors it names."""

    samples: NDArray[np.float32]
    exact: bool = False
    whole: bool = False
    spans: NDArray[np.int64] | None = None


@dataclass(frozen=True)
class EncodedWindow:
    task: TranscribeTask
    embeddings: Tensors

    def finite_states(self) -> NDArray[np.float32]:
        states = self.embeddings["states"].astype(np.float32, copy=False)
        if not np.isfinite(states).all():
            raise TaskFailedError("The encoder's output is not finite; try another dtype for it.")
        return states


AsrDecoderResult = DecodedText | LanguageChanges


class BatchedModel(Protocol):
    batch_size: int
    """The largest batch that is worth running on this device."""
    variant: str
    """The settings that change the output."""

    def warm_up(self) -> None:
        """Run one real inference."""


class Tower(BatchedModel, Protocol):
    """An audio encoder, which multimodal LLMs call the audio tower."""

    def encode(self, clips: Sequence[AudioClip]) -> list[Tensors]: ...


class AbsentTower:
    """Lets the worker of an optional model start. Its card offers nothing, so it gets no tasks."""

    variant = "no model"
    batch_size = 1

    def warm_up(self) -> None:
        pass

    def encode(self, clips: Sequence[AudioClip]) -> list[Tensors]:
        raise TaskFailedError("This worker could not download its model.")


@runtime_checkable
class MultiStream(Protocol):
    streams: int
    """How many threads may run a batch at once."""


class AsrDecoder(BatchedModel, Protocol):
    def transcribe(self, windows: Sequence[EncodedWindow]) -> list[AsrDecoderResult]: ...


class TextVocoder(Protocol):
    """Synthesises a whole text chunk, in one of its built-in voices."""

    variant: str

    def warm_up(self) -> None: ...

    def fetch(self, voice: str, or_default: bool) -> str:
        """Download the voice if need be, and return its name. This runs beside inference."""

    def synthesise(self, task: SynthesisTask) -> Iterator[AudioChunk]:
        """Yield the audio in one or more parts. Two text chunks may run concurrently."""


@runtime_checkable
class TokenVocoder(BatchedModel, Protocol):
    """Clones a voice, and turns speech tokens into audio one token chunk at a time."""

    def enrol(self, sample: Tensors) -> Tensors: ...

    def vocode(self, batch: Sequence[tuple[VocodeTask, Tensors]]) -> list[AudioChunk]:
        """Each task comes with its voice. Batching does not change its audio."""


class ChatServer(Protocol):
    """A chat model that another server runs."""

    def reply(self, task: ChatTask) -> AsyncGenerator[ChatDelta]:
        """The last delta has the ending. Closing the generator cancels the request."""

    async def probe(self) -> str | None:
        """Without running the model, say what may be wrong. Raise if the settings surely are."""

    async def aclose(self) -> None: ...


class Family(ABC):
    name: str
    model_types: tuple[str, ...] = ()
    """The values of `model_type` in config.json that mean this family."""
    markers: tuple[str, ...] = ()
    """File patterns that identify this family, if it has no such config.json."""
    packages: tuple[str, ...] = ()
    """Python packages that hold a checkpoint, and whose names are therefore sources."""
    roles: tuple[Role, ...] = (Role.ENCODER, Role.DECODER)
    capabilities: tuple[Capability, ...]
    """All that any of its checkpoints can do."""
    settings: Collection[str] = ()
    """The family-specific model settings that it accepts."""
    ctranslate2_roles: tuple[Role, ...] = ()
    """The roles that CTranslate2 runs on a GPU."""
    has_index = False
    """Its checkpoint is only an index of files that are downloaded when they are first used."""
    cpu_memory_ratio = 1.0
    """The memory that its weights take on a CPU by default, over the size of their files."""
    contents = "config.json, the tokenizer's files and the weights, in the Hugging Face layout"
    """What a complete checkpoint holds, for error messages."""
    metadata_files: tuple[str, ...] = ("config.json",)
    """The files that it reads besides the weights."""

    def downloads(self, roles: Collection[Role]) -> list[tuple[str, ...]]:
        """Sets of file patterns, in order of preference. The first that is complete is used."""
        return [(*self.metadata_files, *weights) for weights in _WEIGHT_LAYOUTS]

    def is_complete(self, checkpoint: Checkpoint, role: Role) -> bool:
        return checkpoint.has("config.json") and bool(checkpoint.weight_files())

    def files(self, checkpoint: Checkpoint, voices: Collection[str]) -> list[str]:
        """Every file that its roles read, with those of the given voices. A bundle holds these."""
        return [*filter(checkpoint.has, self.metadata_files), *checkpoint.weight_layout()]

    def references(self, checkpoint: Checkpoint) -> dict[str, str]:
        """The sources of the checkpoint's `parts`."""
        return {}

    @abstractmethod
    def describe(self, checkpoint: Checkpoint, context: int | None = None) -> ModelCard: ...

    def provisional_card(self, source: str, cache_dir: Path) -> ModelCard:
        """What can be said before the weights are downloaded. It may ask the hub briefly."""
        return self._card(Checkpoint(cache_dir / "absent", source, cache_dir), weights="")

    def is_downloaded(self, checkpoint: Checkpoint) -> bool:
        """Whether `describe` can do without the hub."""
        return True

    def configure(self, card: ModelCard, config: ModelConfig) -> ModelCard:
        """Add to the card whatever depends on the model's settings, and not on its checkpoint."""
        return card

    def _card(self, checkpoint: Checkpoint, weights: str, **fields: Any) -> ModelCard:
        """A card with all of the family's roles and capabilities, unless `fields` has fewer."""
        fields = {"roles": self.roles, "capabilities": self.capabilities} | fields
        return ModelCard(family=self.name, source=checkpoint.source, weights=weights, **fields)

    def prepare(self, checkpoint: Checkpoint) -> None:  # noqa: B027
        """Run the conversions and downloads that the first load would otherwise wait for."""

    def export(self, checkpoint: Checkpoint, runtime: Runtime) -> Path | None:
        """Make the folder that only some devices and dtypes need, without importing torch."""
        return None

    def load_tower(self, checkpoint: Checkpoint, runtime: Runtime) -> Tower:
        raise NotImplementedError

    def load_asr_decoder(self, checkpoint: Checkpoint, runtime: Runtime) -> AsrDecoder:
        """Load an ASR decoder that is not an LLM."""
        raise NotImplementedError

    def load_vocoder(self, checkpoint: Checkpoint, runtime: Runtime) -> TextVocoder | TokenVocoder:
        raise NotImplementedError

    def fetch_voice(self, checkpoint: Checkpoint, voice: str) -> None:
        """Download one built-in voice, in a family that stores its voices separately."""
        raise NotImplementedError


class RemoteFamily(Family):
    """Its source is a server's URL, so its checkpoint has no files and it needs no device."""

    roles = (Role.DECODER,)

    @abstractmethod
    def address(self, config: ModelConfig) -> str:
        """Check the settings, and return the URL without its credentials."""

    @abstractmethod
    def connect(self, config: ModelConfig) -> ChatServer: ...
