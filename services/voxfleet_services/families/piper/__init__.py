"""Piper: small TTS models, one per voice, that turn text into audio in one step on the CPU."""

from collections.abc import Collection

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.families.piper.library import INDEX, VoiceLibrary
from voxfleet_services.family import Family, TextVocoder
from voxfleet_services.runtime import Runtime
from voxfleet_shared.messages import Capability, ModelCard, Role


class Piper(Family):
    name = "piper"
    markers = (INDEX, "*.onnx.json")
    roles = (Role.VOCODER,)
    capabilities = (Capability.SPEECH,)
    has_index = True
    contents = "a voice's .onnx file with its .onnx.json"

    def downloads(self, roles: Collection[Role]) -> list[tuple[str, ...]]:
        return [(INDEX,), ("*.onnx", "*.onnx.json")]

    def is_complete(self, checkpoint: Checkpoint, role: Role) -> bool:
        return bool(VoiceLibrary(checkpoint).voices)

    def files(self, checkpoint: Checkpoint, voices: Collection[str]) -> list[str]:
        return VoiceLibrary(checkpoint).files(voices)

    def describe(self, checkpoint: Checkpoint, context: int | None = None) -> ModelCard:
        library = VoiceLibrary(checkpoint)
        return self._card(
            checkpoint, library.digest(), voices=library.by_language(), stock_voices=library.stock
        )

    def prepare(self, checkpoint: Checkpoint) -> None:
        library = VoiceLibrary(checkpoint)
        library.fetch(library.default)

    def fetch_voice(self, checkpoint: Checkpoint, voice: str) -> None:
        VoiceLibrary(checkpoint).fetch(voice)

    def load_vocoder(self, checkpoint: Checkpoint, runtime: Runtime) -> TextVocoder:
        from voxfleet_services.families.piper.vocoder import PiperVocoder

        return PiperVocoder(checkpoint, runtime)
