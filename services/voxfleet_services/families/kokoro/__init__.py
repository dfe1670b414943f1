"""Kokoro-82M: one TTS model whose voices are style vectors, which can be blended."""

import logging
from collections.abc import Collection
from pathlib import Path

from voxfleet_services.checkpoint import Checkpoint, hub
from voxfleet_services.families.kokoro.library import (
    MODEL,
    TOKENIZER,
    VOICES,
    VoiceLibrary,
    voices_on_hub,
)
from voxfleet_services.family import Family, TextVocoder
from voxfleet_services.runtime import Runtime
from voxfleet_shared.messages import Capability, ModelCard, Role

log = logging.getLogger(__name__)

_SPEED_RANGE = (0.8, 1.2)
"""Slower, it adds sounds to the last word. Faster, it swallows short ones."""


class Kokoro(Family):
    name = "kokoro"
    model_types = ("style_text_to_speech_2",)
    roles = (Role.VOCODER,)
    capabilities = (Capability.SPEECH,)
    settings = ("optional",)
    cpu_memory_ratio = 2.0
    metadata_files = ("config.json", TOKENIZER)
    contents = f"config.json, {TOKENIZER}, {MODEL} and at least one voice in {VOICES}"

    def downloads(self, roles: Collection[Role]) -> list[tuple[str, ...]]:
        """The first is enough to start with: the model is downloaded only once a voice has been."""
        return [self.metadata_files, (*self.metadata_files, MODEL)]

    def is_complete(self, checkpoint: Checkpoint, role: Role) -> bool:
        may_lack_voices = hub.is_on_hub(checkpoint) or bool(checkpoint.bundle)
        has_metadata = all(map(checkpoint.has, self.metadata_files))
        return has_metadata and (may_lack_voices or bool(VoiceLibrary(checkpoint).voices))

    def files(self, checkpoint: Checkpoint, voices: Collection[str]) -> list[str]:
        return [*self.metadata_files, *VoiceLibrary(checkpoint).files(voices)]

    def describe(self, checkpoint: Checkpoint, context: int | None = None) -> ModelCard:
        library = VoiceLibrary(checkpoint)
        if reason := library.download():
            log.warning("%s has no voices, so it cannot speak: %s", checkpoint.source, reason)
        return self._card(
            checkpoint,
            library.digest(),
            voices=library.by_language(),
            stock_voices=library.stock,
            high_quality=True,
            blends_voices=True,
            speed_range=_SPEED_RANGE,
            streams_audio=True,
        )

    def provisional_card(self, source: str, cache_dir: Path) -> ModelCard:
        fields = {"voices": voices_on_hub(source), "high_quality": True, "blends_voices": True}
        return super().provisional_card(source, cache_dir).model_copy(update=fields)

    def is_downloaded(self, checkpoint: Checkpoint) -> bool:
        return not hub.is_on_hub(checkpoint) or VoiceLibrary(checkpoint).is_downloaded()

    def prepare(self, checkpoint: Checkpoint) -> None:
        VoiceLibrary(checkpoint).download()

    def export(self, checkpoint: Checkpoint, runtime: Runtime) -> Path | None:
        from voxfleet_services.families.kokoro.export import export

        has_voices = bool(VoiceLibrary(checkpoint).voices)
        return export(checkpoint, runtime) if has_voices else None

    def fetch_voice(self, checkpoint: Checkpoint, voice: str) -> None:
        VoiceLibrary(checkpoint).fetch(voice)

    def load_vocoder(self, checkpoint: Checkpoint, runtime: Runtime) -> TextVocoder:
        from voxfleet_services.families.kokoro.vocoder import KokoroVocoder, VoicelessVocoder

        library = VoiceLibrary(checkpoint)
        if not library.voices:
            library.download()
        if not library.voices:
            return VoicelessVocoder()
        return KokoroVocoder(checkpoint, library, runtime)
