"""Speaker embedding models, which map a second or two of speech to a vector for diarization."""

from collections.abc import Collection
from dataclasses import replace

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.family import Family, Tower
from voxfleet_services.runtime import Runtime
from voxfleet_shared.errors import SetupError
from voxfleet_shared.messages import Capability, ModelCard, Role

_RESEMBLYZER = "pretrained.pt"
_SPAN_S = 1.6
"""What Resemblyzer was trained on, and about what the others are given to diarize."""
_RESEMBLYZER_THRESHOLD, _ONNX_THRESHOLD = 0.91, 0.8
"""Clustering thresholds. Resemblyzer's values are never negative, so its cosines are all high."""


class SpeakerEmbedding(Family):
    name = "speaker"
    markers = (_RESEMBLYZER,)
    packages = ("resemblyzer",)
    roles = (Role.ENCODER,)
    capabilities = (Capability.SPEAKER_EMBEDDING,)
    contents = f"Resemblyzer's {_RESEMBLYZER}, or one .onnx file"

    def downloads(self, roles: Collection[Role]) -> list[tuple[str, ...]]:
        return [("*.onnx",), (_RESEMBLYZER,)]

    def is_complete(self, checkpoint: Checkpoint, role: Role) -> bool:
        return checkpoint.has_any([_RESEMBLYZER, "*.onnx"])

    def files(self, checkpoint: Checkpoint, voices: Collection[str]) -> list[str]:
        return list(_single_file_checkpoint(checkpoint).weight_names)

    def describe(self, checkpoint: Checkpoint, context: int | None = None) -> ModelCard:
        threshold = _RESEMBLYZER_THRESHOLD if checkpoint.has(_RESEMBLYZER) else _ONNX_THRESHOLD
        digest = _single_file_checkpoint(checkpoint).digest
        return self._card(
            checkpoint,
            digest,
            window_seconds=_SPAN_S,
            clustering_threshold=threshold,
            identification_threshold=threshold - 0.06,
        )

    def prepare(self, checkpoint: Checkpoint) -> None:
        from voxfleet_services.families.speaker.resemblyzer import convert_weights

        if checkpoint.has(_RESEMBLYZER):
            convert_weights(_single_file_checkpoint(checkpoint))

    def load_tower(self, checkpoint: Checkpoint, runtime: Runtime) -> Tower:
        from voxfleet_services.families.speaker.resemblyzer import Resemblyzer
        from voxfleet_services.families.speaker.tower import OnnxSpeakerNetwork, SpeakerTower

        if runtime.dtype not in ("auto", "float32"):
            raise SetupError(f"a speaker model runs in float32, not {runtime.dtype}")
        kind = Resemblyzer if checkpoint.has(_RESEMBLYZER) else OnnxSpeakerNetwork
        return SpeakerTower(kind(_single_file_checkpoint(checkpoint), runtime), _SPAN_S, runtime)


def _single_file_checkpoint(checkpoint: Checkpoint) -> Checkpoint:
    graphs = sorted(path.name for path in checkpoint.folder.glob("*.onnx"))
    name, *others = [_RESEMBLYZER] if checkpoint.has(_RESEMBLYZER) else graphs
    if others:
        raise SetupError(
            f"{checkpoint.source} has several models ({', '.join(graphs)}); "
            "put the speaker model in a folder of its own"
        )
    return replace(checkpoint, config_name=name, weight_names=(name,))
