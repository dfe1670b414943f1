"""Plain chat models. They have no tower, so the gateway transcribes audio for them."""

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.language.backbone import ARCHITECTURES, Backbone
from voxfleet_services.language.dialect import Dialect
from voxfleet_services.language.family import LanguageFamily
from voxfleet_shared.messages import Capability, Role


class Text(LanguageFamily):
    name = "text"
    model_types = tuple(ARCHITECTURES)
    roles = (Role.DECODER,)
    capabilities = (Capability.CHAT,)

    def is_complete(self, checkpoint: Checkpoint, role: Role) -> bool:
        return super().is_complete(checkpoint, role) and checkpoint.has("tokenizer.json")

    def own_backbone(self, checkpoint: Checkpoint) -> Backbone:
        return Backbone.whole(checkpoint)

    def dialect(self, checkpoint: Checkpoint) -> Dialect:
        return Dialect()
