"""CosyVoice2: a Qwen2 generates speech tokens, and flow matching and HiFT turn them into audio."""

from collections.abc import Collection

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.cosyvoice2 import config
from voxfleet_services.family import TokenVocoder
from voxfleet_services.llm.family import SpeechTokenFamily, SpeechTokenModel
from voxfleet_services.runtime import Runtime
from voxfleet_shared.config import EngineConfig
from voxfleet_shared.messages import Capability, ModelCard, Role

_WEIGHTS = (
    config.LLM_FILE,
    config.FLOW_FILE,
    config.HIFT_FILE,
    config.SPEECH_TOKENIZER_FILE,
    config.SPEAKER_FILE,
)
_FILES = tuple(dict.fromkeys([config.CONFIG_FILE, *_WEIGHTS, *config.LLM_FILES]))


class CosyVoice2(SpeechTokenFamily):
    name = "cosyvoice2"
    markers = (config.CONFIG_FILE,)
    roles = (Role.SPEECH_TOKENS, Role.VOCODER)
    capabilities = (Capability.SPEECH,)
    settings = {*EngineConfig.model_fields, "cuda_graphs"} - {"decoder_source"}
    contents = ", ".join(_FILES)

    def downloads(self, roles: Collection[Role]) -> list[tuple[str, ...]]:
        return [_FILES]

    def is_complete(self, checkpoint: Checkpoint, role: Role) -> bool:
        return all(map(checkpoint.has, _FILES))

    def files(self, checkpoint: Checkpoint, voices: Collection[str]) -> list[str]:
        return list(_FILES)

    def describe(self, checkpoint: Checkpoint, context: int | None = None) -> ModelCard:
        config.CosyVoice2Config.read(checkpoint)
        digest = config.with_weights(checkpoint, *_WEIGHTS).digest
        return self._card(checkpoint, digest, languages=("en", "zh", "ja", "ko"))

    def prepare(self, checkpoint: Checkpoint) -> None:
        from voxfleet_services.families.cosyvoice2.llm.weights import export_speech_model

        export_speech_model(checkpoint)

    def load_speech_model(self, checkpoint: Checkpoint) -> SpeechTokenModel:
        from voxfleet_services.families.cosyvoice2.llm.model import CosyVoice2SpeechModel

        return CosyVoice2SpeechModel(checkpoint)

    def load_vocoder(self, checkpoint: Checkpoint, runtime: Runtime) -> TokenVocoder:
        from voxfleet_services.families.cosyvoice2.vocoder import CosyVoice2Vocoder

        return CosyVoice2Vocoder(checkpoint, runtime)
