"""Parakeet: a FastConformer encoder stage, and a token-and-duration transducer (TDT) stage."""

from pathlib import Path

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.parakeet.config import FRAMES_PER_SECOND, WINDOW_S, ParakeetConfig
from voxfleet_services.families.parakeet.tokenizer import ParakeetTokenizer
from voxfleet_services.family import AsrDecoder, Family, Tower
from voxfleet_services.runtime import Runtime
from voxfleet_shared.messages import AsrArchitecture, Capability, ModelCard, Role


class Parakeet(Family):
    name = "parakeet"
    model_types = ("parakeet_tdt",)
    capabilities = (Capability.TRANSCRIPTION,)
    settings = ("fast_path", "cuda_graphs")
    cpu_memory_ratio = 0.5
    metadata_files = ("config.json", "tokenizer.json")

    def is_complete(self, checkpoint: Checkpoint, role: Role) -> bool:
        return super().is_complete(checkpoint, role) and checkpoint.has("tokenizer.json")

    def describe(self, checkpoint: Checkpoint, context: int | None = None) -> ModelCard:
        return self._card(
            checkpoint,
            checkpoint.digest,
            asr=AsrArchitecture.TRANSDUCER,
            languages=ParakeetTokenizer(checkpoint).languages,
            needs_fallback=True,
            window_seconds=WINDOW_S,
            tokens_per_second=FRAMES_PER_SECOND,
            width=ParakeetConfig.read(checkpoint).decoder_hidden_size,
        )

    def provisional_card(self, source: str, cache_dir: Path) -> ModelCard:
        """So that a translation is handed on, and a call loads the fallback too."""
        fields = {"asr": AsrArchitecture.TRANSDUCER, "needs_fallback": True}
        return super().provisional_card(source, cache_dir).model_copy(update=fields)

    def export(self, checkpoint: Checkpoint, runtime: Runtime) -> Path | None:
        from voxfleet_services.families.parakeet.int8 import exported_networks
        from voxfleet_services.nn.onnx_model import uses_int8

        return exported_networks(checkpoint) if uses_int8(runtime) else None

    def load_tower(self, checkpoint: Checkpoint, runtime: Runtime) -> Tower:
        from voxfleet_services.families.parakeet.tower import ParakeetTower

        return ParakeetTower(checkpoint, runtime)

    def load_asr_decoder(self, checkpoint: Checkpoint, runtime: Runtime) -> AsrDecoder:
        from voxfleet_services.families.parakeet.transcriber import ParakeetTranscriber

        return ParakeetTranscriber(checkpoint, runtime)
