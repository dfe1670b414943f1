"""Ultravox: a Whisper encoder and a projector, in front of a chat model that it names."""

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.ultravox.config import UltravoxConfig
from voxfleet_services.family import Tower
from voxfleet_services.llm.family import LlmFamily
from voxfleet_services.llm.prompt_format import PromptFormat, hints
from voxfleet_services.runtime import Runtime
from voxfleet_shared.chat import AudioPlaceholder, Turn
from voxfleet_shared.transcription import DecodingOptions

_REFERENCES = {"tower": "audio_model_id", "decoder": "text_model_id"}


class UltravoxPromptFormat(PromptFormat):
    """The text model's own format, with a placeholder wherever a clip stands."""

    placeholder = "<|audio|>"

    def transcription(self, decoding: DecodingOptions) -> list[Turn]:
        # The model was trained to treat a clip as the text that is spoken in it.
        instruction = hints(decoding) + "Repeat the following text, without any explanation: "
        return [Turn(role="user", parts=(instruction, AudioPlaceholder()))]


class Ultravox(LlmFamily):
    name = "ultravox"
    model_types = ("ultravox",)
    tower_config = UltravoxConfig

    def references(self, checkpoint: Checkpoint) -> dict[str, str]:
        config = checkpoint.read_json("config.json")
        named = {part: str(config[key]) for part, key in _REFERENCES.items() if config.get(key)}
        if "decoder" in named and "language_model.model.norm.weight" in checkpoint.shapes():
            described_at = named.pop("decoder")
            named |= {} if config.get("text_config") else {"text_config": described_at}
        return named

    def prompt_format(self, checkpoint: Checkpoint) -> PromptFormat:
        return UltravoxPromptFormat()

    def load_tower(self, checkpoint: Checkpoint, runtime: Runtime) -> Tower:
        from voxfleet_services.families.ultravox.tower import UltravoxTower

        return UltravoxTower(checkpoint, runtime)
