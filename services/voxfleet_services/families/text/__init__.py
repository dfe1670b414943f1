"""Plain chat models. They have no tower, so the gateway transcribes audio for them."""

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.llm.backbone import ARCHITECTURES, Backbone
from voxfleet_services.llm.family import LlmFamily
from voxfleet_shared.config import EngineConfig
from voxfleet_shared.messages import Capability, Role


class TextLlm(LlmFamily):
    name = "text"
    model_types = tuple(ARCHITECTURES)
    roles = (Role.DECODER,)
    capabilities = (Capability.CHAT,)
    settings = tuple(EngineConfig.model_fields)

    def is_complete(self, checkpoint: Checkpoint, role: Role) -> bool:
        return super().is_complete(checkpoint, role) and checkpoint.has("tokenizer.json")

    def embedded_backbone(self, checkpoint: Checkpoint) -> Backbone:
        return Backbone.whole(checkpoint)
