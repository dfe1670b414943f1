"""Whisper: the encoder runs in PyTorch, and CTranslate2 decodes from its states."""

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.whisper.config import WhisperConfig
from voxfleet_services.families.whisper.vocabulary import Vocabulary
from voxfleet_services.family import Tower, Transcriber
from voxfleet_services.runtime import Runtime
from voxfleet_shared.messages import Capability, ModelCard, Role

_DESCRIPTIONS = (
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "vocab.json",
    "merges.txt",
    "added_tokens.json",
)


class Whisper:
    name = "whisper"
    model_types: tuple[str, ...] = ("whisper",)
    downloads: tuple[tuple[str, ...], ...] = (
        (
            *_DESCRIPTIONS,
            "model.safetensors",
            "model.safetensors.index.json",
            "model-*.safetensors",
        ),
        (
            *_DESCRIPTIONS,
            "pytorch_model.bin",
            "pytorch_model.bin.index.json",
            "pytorch_model-*.bin",
        ),
    )

    def is_complete(self, checkpoint: Checkpoint) -> bool:
        has_weights = checkpoint.has("config.json") and bool(checkpoint.weight_files())
        return has_weights and Vocabulary.is_in(checkpoint)

    def describe(self, checkpoint: Checkpoint) -> ModelCard:
        config = WhisperConfig.read(checkpoint)
        capabilities = [Capability.TRANSCRIPTION] + [Capability.TRANSLATION] * config.translates
        return ModelCard(
            family=self.name,
            source=checkpoint.source,
            weights=checkpoint.digest,
            roles=(Role.ENCODER, Role.DECODER),
            capabilities=tuple(capabilities),
            languages=tuple(Vocabulary(checkpoint, config).languages),
            window_seconds=config.window_seconds,
            window_bytes=config.max_source_positions * config.d_model * 4,
        )

    def prepare(self, checkpoint: Checkpoint) -> None:
        from voxfleet_services.families.whisper.conversion import converted

        converted(checkpoint)

    def load_tower(self, checkpoint: Checkpoint, runtime: Runtime) -> Tower:
        from voxfleet_services.families.whisper.tower import WhisperTower

        return WhisperTower(checkpoint, runtime)

    def load_transcriber(self, checkpoint: Checkpoint, runtime: Runtime) -> Transcriber:
        from voxfleet_services.families.whisper.transcriber import WhisperTranscriber

        return WhisperTranscriber(checkpoint, runtime)
