"""Whisper: an encoder stage, and a decoder stage that cross-attends to its states."""

from pathlib import Path

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.whisper.config import WhisperConfig
from voxfleet_services.families.whisper.tokenizer import WhisperTokenizer
from voxfleet_services.family import AsrDecoder, Family, Tower
from voxfleet_services.nn.config import POSITIONS_PER_SECOND
from voxfleet_services.runtime import Runtime
from voxfleet_shared.messages import AsrArchitecture, Capability, ModelCard, Role

_LANGUAGES = """
en zh de es ru ko fr ja pt tr pl ca nl ar sv it id hi fi vi he uk el ms cs ro da hu ta no th ur hr
bg lt la mi ml cy sk te fa lv bn sr az sl kn et mk br eu is hy ne mn bs kk sq sw gl mr pa si km sn
yo so af oc ka be tg sd gu am yi lo uz fo ht ps tk nn mt sa lb my bo tl mg as tt haw ln ha ba jv su
"""
"""Those that every multilingual checkpoint has."""


class Whisper(Family):
    name = "whisper"
    model_types = ("whisper",)
    capabilities = (Capability.TRANSCRIPTION, Capability.TRANSLATION, Capability.EMBEDDING)
    settings = ("fast_path", "cuda_graphs")
    ctranslate2_roles = (Role.DECODER,)
    metadata_files = (
        "config.json",
        "generation_config.json",
        "tokenizer.json",
        "vocab.json",
        "merges.txt",
        "added_tokens.json",
    )

    def is_complete(self, checkpoint: Checkpoint, role: Role) -> bool:
        return super().is_complete(checkpoint, role) and WhisperTokenizer.is_in(checkpoint)

    def describe(self, checkpoint: Checkpoint, context: int | None = None) -> ModelCard:
        config = WhisperConfig.read(checkpoint)
        unsupported = None if config.translates else Capability.TRANSLATION
        return self._card(
            checkpoint,
            checkpoint.digest,
            capabilities=tuple(each for each in self.capabilities if each is not unsupported),
            asr=AsrArchitecture.ENCODER_DECODER,
            languages=tuple(WhisperTokenizer(checkpoint, config).languages),
            window_seconds=config.window_seconds,
            tokens_per_second=POSITIONS_PER_SECOND,
            width=config.d_model,
        )

    def provisional_card(self, source: str, cache_dir: Path) -> ModelCard:
        """With its languages, so that it can be another model's fallback."""
        languages = ("en",) if ".en" in source else tuple(_LANGUAGES.split())
        fields = {"asr": AsrArchitecture.ENCODER_DECODER, "languages": languages}
        return super().provisional_card(source, cache_dir).model_copy(update=fields)

    def prepare(self, checkpoint: Checkpoint) -> None:
        from voxfleet_services.families.whisper.decoders.conversion import convert_decoder

        convert_decoder(checkpoint)

    def export(self, checkpoint: Checkpoint, runtime: Runtime) -> Path | None:
        from voxfleet_services.families.whisper.int8 import exported_networks
        from voxfleet_services.nn.onnx_model import uses_int8

        return exported_networks(checkpoint) if uses_int8(runtime) else None

    def load_tower(self, checkpoint: Checkpoint, runtime: Runtime) -> Tower:
        from voxfleet_services.families.whisper.tower import WhisperTower

        return WhisperTower(checkpoint, runtime)

    def load_asr_decoder(self, checkpoint: Checkpoint, runtime: Runtime) -> AsrDecoder:
        from voxfleet_services.families.whisper.transcriber import WhisperTranscriber

        return WhisperTranscriber(checkpoint, runtime)
