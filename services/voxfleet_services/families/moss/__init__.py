"""MOSS-Transcribe-Diarize: a Whisper encoder, and a Qwen3 that writes who said what, and when."""

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.moss.config import MossConfig
from voxfleet_services.families.moss.prompt_format import MossPromptFormat
from voxfleet_services.family import Tower
from voxfleet_services.llm.backbone import Backbone
from voxfleet_services.llm.family import LlmFamily
from voxfleet_services.llm.prompt_format import PromptFormat
from voxfleet_services.runtime import Runtime
from voxfleet_shared.messages import MAX_CLIP_S, Capability


class Moss(LlmFamily):
    name = "moss"
    model_types = ("moss_transcribe_diarize",)
    settings = (*LlmFamily.settings, "cuda_graphs")
    capabilities = (Capability.TRANSCRIPTION, Capability.DIARIZATION, Capability.EMBEDDING)
    window_seconds = MAX_CLIP_S  # It keeps track of a speaker only within a window.

    def embedded_backbone(self, checkpoint: Checkpoint) -> Backbone:
        return Backbone.nested(checkpoint, body="model.language_model.", head="lm_head.")

    def prompt_format(self, checkpoint: Checkpoint) -> PromptFormat:
        return MossPromptFormat(MossConfig.read(checkpoint))

    def tower_config(self, checkpoint: Checkpoint) -> MossConfig:
        return MossConfig.read(checkpoint)

    def load_tower(self, checkpoint: Checkpoint, runtime: Runtime) -> Tower:
        from voxfleet_services.families.moss.tower import MossTower

        return MossTower(checkpoint, runtime)
