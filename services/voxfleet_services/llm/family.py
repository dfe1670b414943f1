"""The base of a family whose decoder is a language model."""

from abc import abstractmethod
from typing import Protocol

from pydantic import BaseModel

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.family import Family
from voxfleet_services.llm.backbone import Backbone
from voxfleet_services.llm.prompt_format import PromptFormat
from voxfleet_shared.config import EngineConfig
from voxfleet_shared.errors import SetupError
from voxfleet_shared.messages import (
    LONGEST_CLIP_S,
    AsrArchitecture,
    Capability,
    ModelCard,
    Role,
    Sampling,
)

_NEEDS = {
    Capability.TRANSCRIPTION: {Role.ENCODER, Role.DECODER},
    Capability.DIARIZATION: {Role.ENCODER, Role.DECODER},
    Capability.CHAT: {Role.DECODER},
    Capability.EMBEDDING: {Role.ENCODER},
}
_PROMPT_TOKENS = 768
"""Room beside a window's audio and transcript: the instruction, hints and the budget's spare."""
_SHORTEST_WINDOW_S = 5


class TowerConfig(Protocol):
    @property
    def width(self) -> int: ...

    @property
    def tokens_per_second(self) -> float: ...


class _GenerationConfig(BaseModel):
    do_sample: bool = False
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    repetition_penalty: float | None = None


class LlmFamily(Family):
    settings = tuple(EngineConfig.model_fields)
    descriptions = (
        "config.json",
        "generation_config.json",
        "preprocessor_config.json",
        "processor_config.json",
        "tokenizer.json",
        "tokenizer_config.json",
        "special_tokens_map.json",
        "chat_template.jinja",
        "chat_template.json",
    )
    capabilities: tuple[Capability, ...] = (
        Capability.TRANSCRIPTION,
        Capability.CHAT,
        Capability.EMBEDDING,
    )
    window_seconds: float = 30
    """The most that it transcribes at once, if the context has room."""

    @abstractmethod
    def own_backbone(self, checkpoint: Checkpoint) -> Backbone | None:
        """The language model within the checkpoint, if it is there."""

    @abstractmethod
    def prompt_format(self, checkpoint: Checkpoint) -> PromptFormat: ...

    def tower_config(self, checkpoint: Checkpoint) -> TowerConfig | None:
        return None

    def clip_seconds(self, checkpoint: Checkpoint) -> float:
        return LONGEST_CLIP_S

    def digest(self, checkpoint: Checkpoint) -> str:
        """Of what every role's worker has."""
        tower = checkpoint.parts.get("tower")
        return checkpoint.digest + (tower.digest if tower else "")

    def backbone(self, checkpoint: Checkpoint) -> Backbone | None:
        part = checkpoint.parts.get("decoder")
        return Backbone.whole(part) if part else self.own_backbone(checkpoint)

    def prepare(self, checkpoint: Checkpoint) -> None:
        if backbone := self.backbone(checkpoint):
            backbone.loadable_folder()

    def describe(self, checkpoint: Checkpoint, context: int | None = None) -> ModelCard:
        backbone = self.backbone(checkpoint)
        roles = tuple(role for role in self.roles if backbone or role is not Role.DECODER)
        part = checkpoint.parts.get("decoder")
        card = ModelCard(
            family=self.name,
            source=checkpoint.source,
            weights=self.digest(checkpoint),
            decoder_weights=part.digest if part and part.weight_files() else "",
            roles=roles,
            capabilities=tuple(each for each in self.capabilities if _NEEDS[each] <= set(roles)),
            context=backbone.context(context) if backbone else 0,
            sampling=_suggested_sampling(checkpoint),
        )
        if not (tower := self.tower_config(checkpoint)):
            return card
        if backbone and backbone.width != tower.width:
            raise SetupError(
                f"the tower of {checkpoint.source} gives rows of {tower.width}, but the decoder "
                f"in {backbone.checkpoint.source} takes {backbone.width}"
            )
        rate = tower.tokens_per_second + self.prompt_format(checkpoint).tokens_per_second
        fitting_s = max((card.context - _PROMPT_TOKENS) / rate, _SHORTEST_WINDOW_S)
        hearing = {
            "asr": AsrArchitecture.LLM,
            "window_seconds": min(self.window_seconds, fitting_s),
            "clip_seconds": self.clip_seconds(checkpoint),
            "tokens_per_second": tower.tokens_per_second,
            "width": tower.width,
        }
        return card.model_copy(update=hearing)


def _suggested_sampling(checkpoint: Checkpoint) -> Sampling:
    if not checkpoint.has("generation_config.json"):
        return Sampling()
    config = checkpoint.read_config(_GenerationConfig, "generation_config.json")
    return Sampling(**config.model_dump(exclude_none=True)) if config.do_sample else Sampling()
