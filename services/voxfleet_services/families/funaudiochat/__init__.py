"""Fun-Audio-Chat: a windowed Whisper-like tower and a Qwen3, answering in text."""

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.funaudiochat.config import FunAudioChatConfig
from voxfleet_services.families.funaudiochat.prompt_format import FunAudioChatPromptFormat
from voxfleet_services.family import Tower
from voxfleet_services.llm.backbone import Backbone
from voxfleet_services.llm.family import LlmFamily
from voxfleet_services.llm.prompt_format import PromptFormat
from voxfleet_services.runtime import Runtime


class FunAudioChat(LlmFamily):
    name = "funaudiochat"
    model_types = ("funaudiochat",)
    settings = (*LlmFamily.settings, "cuda_graphs")

    def embedded_backbone(self, checkpoint: Checkpoint) -> Backbone:
        return Backbone.nested(checkpoint, "language_model.model.", "language_model.lm_head.")

    def prompt_format(self, checkpoint: Checkpoint) -> PromptFormat:
        return FunAudioChatPromptFormat()

    def clip_seconds(self, checkpoint: Checkpoint) -> float:
        return FunAudioChatConfig.read(checkpoint).max_seconds

    def tower_config(self, checkpoint: Checkpoint) -> FunAudioChatConfig:
        return FunAudioChatConfig.read(checkpoint)

    def load_tower(self, checkpoint: Checkpoint, runtime: Runtime) -> Tower:
        from voxfleet_services.families.funaudiochat.tower import FunAudioChatTower

        return FunAudioChatTower(checkpoint, runtime)
