"""Base classes for the families that run on an LLM engine: for text, and for speech tokens."""

from abc import abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Protocol

from pydantic import BaseModel

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.engines.engine import GenerationRequest, LanguageModel, TokenPrompt
from voxfleet_services.family import Family
from voxfleet_services.llm.backbone import Backbone
from voxfleet_services.llm.prompt_format import PromptFormat
from voxfleet_services.nn.config import TowerConfig
from voxfleet_shared.config import EngineConfig
from voxfleet_shared.errors import SetupError
from voxfleet_shared.messages import AsrArchitecture, Capability, ModelCard, Role, Sampling
from voxfleet_shared.speech import SpeechTokensTask

_REQUIRED_ROLES = {
    Capability.TRANSCRIPTION: {Role.ENCODER, Role.DECODER},
    Capability.DIARIZATION: {Role.ENCODER, Role.DECODER},
    Capability.CHAT: {Role.DECODER},
    Capability.EMBEDDING: {Role.ENCODER},
}
_RESERVED_TOKENS = 768
"""Context kept beside a window's audio and transcript, for the instruction, hints and slack."""
_MIN_WINDOW_S = 5


class _GenerationConfig(BaseModel):
    do_sample: bool = False
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    repetition_penalty: float | None = None


class LlmFamily(Family):
    """A family whose decoder is an LLM that generates text."""

    settings: Collection[str] = (*EngineConfig.model_fields, "cuda_graphs")
    metadata_files = (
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
    """The longest window that it transcribes, if the context can hold it."""
    tower_config: type[TowerConfig] | None = None

    def embedded_backbone(self, checkpoint: Checkpoint) -> Backbone | None:
        """The backbone inside the checkpoint, if its weights are there."""
        return Backbone.nested(checkpoint, "language_model.model.", "language_model.lm_head.")

    def prompt_format(self, checkpoint: Checkpoint) -> PromptFormat:
        return PromptFormat()

    def digest(self, checkpoint: Checkpoint) -> str:
        """A digest of only the weights that the workers of every role have."""
        tower = checkpoint.parts.get("tower")
        return checkpoint.digest + (tower.digest if tower else "")

    def backbone(self, checkpoint: Checkpoint) -> Backbone | None:
        part = checkpoint.parts.get("decoder")
        return Backbone.whole(part) if part else self.embedded_backbone(checkpoint)

    def prepare(self, checkpoint: Checkpoint) -> None:
        if backbone := self.backbone(checkpoint):
            backbone.loadable_folder()

    def describe(self, checkpoint: Checkpoint, context: int | None = None) -> ModelCard:
        backbone = self.backbone(checkpoint)
        roles = tuple(role for role in self.roles if backbone or role is not Role.DECODER)
        part = checkpoint.parts.get("decoder")
        card = self._card(
            checkpoint,
            self.digest(checkpoint),
            decoder_weights=part.digest if part and part.weight_files() else "",
            roles=roles,
            capabilities=tuple(
                each for each in self.capabilities if _REQUIRED_ROLES[each] <= set(roles)
            ),
            context=backbone.context(context) if backbone else 0,
            sampling=_default_sampling(checkpoint),
        )
        if not self.tower_config:
            return card
        tower = self.tower_config.read(checkpoint)
        if backbone and backbone.width != tower.width:
            raise SetupError(
                f"the tower of {checkpoint.source} gives rows of {tower.width}, but the decoder "
                f"in {backbone.checkpoint.source} takes {backbone.width}"
            )
        rate = tower.tokens_per_second + self.prompt_format(checkpoint).tokens_per_second
        max_window_s = max((card.context - _RESERVED_TOKENS) / rate, _MIN_WINDOW_S)
        audio_fields = {
            "asr": AsrArchitecture.LLM,
            "window_seconds": min(self.window_seconds, max_window_s),
            "clip_seconds": tower.clip_seconds,
            "tokens_per_second": tower.tokens_per_second,
            "width": tower.width,
        }
        return card.model_copy(update=audio_fields)


def _default_sampling(checkpoint: Checkpoint) -> Sampling:
    if not checkpoint.has("generation_config.json"):
        return Sampling()
    config = checkpoint.read_config(_GenerationConfig, "generation_config.json")
    return Sampling(**config.model_dump(exclude_none=True)) if config.do_sample else Sampling()


@dataclass(frozen=True)
class SpeechPrompt:
    """The prompt for one text chunk, with the bounds on its speech tokens."""

    prompt: TokenPrompt
    stop_ids: frozenset[int]
    min_tokens: int
    """The logits processor gets this under the same name, and prevents an earlier stop."""
    max_tokens: int
    """Includes the stop id. Output that needs more is a hallucination."""

    def request(
        self,
        sampling: Sampling,
        max_tokens: int,
        generated: Sequence[int] = (),
        cache_salt: str = "",
    ) -> GenerationRequest:
        arguments = {"min_tokens": self.min_tokens}
        return GenerationRequest(
            self.prompt, sampling, max_tokens, self.stop_ids, generated, arguments, cache_salt
        )


class SpeechTokenModel(Protocol):
    def language_model(self, context: int) -> LanguageModel:
        """Its logits processor gives the distribution to sample from, at temperature 1."""

    def build_prompt(self, task: SpeechTokensTask, voice_tokens: Sequence[int]) -> SpeechPrompt: ...


class SpeechTokenFamily(Family):
    """A TTS family in which an LLM generates speech tokens for a vocoder."""

    @abstractmethod
    def load_speech_model(self, checkpoint: Checkpoint) -> SpeechTokenModel: ...
