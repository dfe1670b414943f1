"""Dots3-Note: a tower small enough for one GPU, and a mixture of experts that needs eight."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import chain

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.dots.config import DotsConfig
from voxfleet_services.family import Tower
from voxfleet_services.llm.backbone import Backbone
from voxfleet_services.llm.family import LlmFamily
from voxfleet_services.llm.prompt_format import PromptFormat
from voxfleet_services.runtime import Runtime
from voxfleet_shared.chat import AudioPlaceholder
from voxfleet_shared.messages import Role

_TOWER_FILES = ("model.safetensors.index.json", "model-audio.safetensors")


class DotsPromptFormat(PromptFormat):
    stop_tokens = ("<|endofassistant|>", "<|endoftext|>")

    def __init__(self, config: DotsConfig) -> None:
        _, self.placeholder, _ = config.audio_tokens
        self._clip = "".join(config.audio_tokens)

    def content(self, parts: Sequence[str | AudioPlaceholder]) -> str:
        return "".join(
            part if isinstance(part, str) else "\n" * bool(position) + self._clip
            for position, part in enumerate(parts)
        )


class Dots(LlmFamily):
    name = "dots"
    model_types = ("dots3_note",)
    tower_config = DotsConfig

    def downloads(self, roles: Collection[Role]) -> list[tuple[str, ...]]:
        if Role.DECODER in roles:
            return super().downloads(roles)
        return [(*self.metadata_files, *_TOWER_FILES)]

    def is_complete(self, checkpoint: Checkpoint, role: Role) -> bool:
        return super().is_complete(_role_weights(role, checkpoint), role)

    def files(self, checkpoint: Checkpoint, voices: Collection[str]) -> list[str]:
        weights = (_role_weights(role, checkpoint).weight_layout() for role in self.roles)
        return [*super().files(checkpoint, voices), *chain.from_iterable(weights)]

    def digest(self, checkpoint: Checkpoint) -> str:
        return _role_weights(Role.ENCODER, checkpoint).digest

    def embedded_backbone(self, checkpoint: Checkpoint) -> Backbone | None:
        stored = _role_weights(Role.DECODER, checkpoint)
        return Backbone.whole(stored, language_model_only=True) if stored.weight_files() else None

    def prompt_format(self, checkpoint: Checkpoint) -> PromptFormat:
        return DotsPromptFormat(DotsConfig.read(checkpoint))

    def load_tower(self, checkpoint: Checkpoint, runtime: Runtime) -> Tower:
        from voxfleet_services.families.dots.tower import DotsTower

        return DotsTower(checkpoint, runtime)


def _role_weights(role: Role, checkpoint: Checkpoint) -> Checkpoint:
    return replace(checkpoint, scope="audio_encoder." if role is Role.ENCODER else "model.")
