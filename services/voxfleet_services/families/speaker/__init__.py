"""Speaker embedding models, which map a second or two of speech to a vector for diarization."""

import logging
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.family import AbsentTower, Family, Tower
from voxfleet_services.runtime import Runtime
from voxfleet_shared.errors import SetupError
from voxfleet_shared.messages import Capability, ModelCard, Role, SpeakerCalibration

log = logging.getLogger(__name__)

CAMPPLUS = "3dspeaker_speech_campplus_sv_zh_en_16k-common_advanced.onnx"
"""The file to use from sherpa-onnx's repository, which holds many models."""
_RESEMBLYZER = "pretrained.pt"
_RESEMBLYZER_CARD = {
    "window_seconds": 1.6,  # What it was trained on.
    "stride_seconds": 0.5,
}
_ONNX_CARD = {
    "window_seconds": 1.2,
    "stride_seconds": 1.2,  # Overlapping spans cost more, and are no more accurate.
}
_RESEMBLYZER_CALIBRATION = SpeakerCalibration(
    clustering=(0.895, 0), consecutive=(1, 0), known=(0.82, 0.35), remembered=(0.89, 0.9)
)
"""Its values are never negative, so its cosines are all high.

It tells people apart too narrowly for any leniency between consecutive utterances.
"""
_ONNX_CALIBRATION = SpeakerCalibration(
    clustering=(0.74, 0.2), consecutive=(0.55, 2), known=(0.56, 0.7), remembered=(0.6, 1.2)
)
"""Chosen for CAM++."""
SUBSPACES = {
    name: Path(__file__).with_name(f"{stem}_channels.txt")
    for name, stem in ((_RESEMBLYZER, "resemblyzer"), (CAMPPLUS, "campplus"))
}
"""By the file of weights that each was fitted to."""


class SpeakerEmbedding(Family):
    name = "speaker"
    markers = (_RESEMBLYZER, CAMPPLUS)
    packages = ("resemblyzer",)
    roles = (Role.ENCODER,)
    capabilities = (Capability.SPEAKER_EMBEDDING,)
    settings = ("optional", "segmentation_source")
    contents = f"Resemblyzer's {_RESEMBLYZER}, or one .onnx file"

    def downloads(self, roles: Collection[Role]) -> list[tuple[str, ...]]:
        return [(CAMPPLUS,), ("*.onnx",), (_RESEMBLYZER,)]

    def is_complete(self, checkpoint: Checkpoint, role: Role) -> bool:
        return checkpoint.has_any([_RESEMBLYZER, "*.onnx"])

    def files(self, checkpoint: Checkpoint, voices: Collection[str]) -> list[str]:
        return list(_single_file_checkpoint(checkpoint).weight_names)

    def describe(self, checkpoint: Checkpoint, context: int | None = None) -> ModelCard:
        if checkpoint.absence:
            log.warning("diarization will have no speaker model: %s", checkpoint.absence)
            return self._card(checkpoint, "absent", capabilities=())
        network, part = _single_file_checkpoint(checkpoint), checkpoint.parts.get("segmentation")
        fields, calibration = _ONNX_CARD, _ONNX_CALIBRATION
        if checkpoint.has(_RESEMBLYZER):
            fields, calibration = _RESEMBLYZER_CARD, _RESEMBLYZER_CALIBRATION
        if path := SUBSPACES.get(network.weight_names[0]):
            calibration = calibration._replace(channel_subspace=tuple(path.read_text().split()))
        return self._card(
            checkpoint,
            network.digest,
            segmentation=part.digest if part else "",
            speaker_calibration=calibration,
            **fields,
        )

    def prepare(self, checkpoint: Checkpoint) -> None:
        from voxfleet_services.families.speaker.resemblyzer import convert_weights

        if checkpoint.has(_RESEMBLYZER):
            convert_weights(_single_file_checkpoint(checkpoint))

    def load_tower(self, checkpoint: Checkpoint, runtime: Runtime) -> Tower:
        from voxfleet_services.families.speaker.resemblyzer import Resemblyzer
        from voxfleet_services.families.speaker.segmentation import Segmenter
        from voxfleet_services.families.speaker.tower import OnnxSpeakerNetwork, SpeakerTower

        if checkpoint.absence:
            return AbsentTower()
        if runtime.dtype not in ("auto", "float32"):
            raise SetupError(f"a speaker model runs in float32, not {runtime.dtype}")
        kind = Resemblyzer if checkpoint.has(_RESEMBLYZER) else OnnxSpeakerNetwork
        part = checkpoint.parts.get("segmentation")
        segmenter = Segmenter(part, runtime) if part else None
        return SpeakerTower(kind(_single_file_checkpoint(checkpoint), runtime), segmenter, runtime)


def _single_file_checkpoint(checkpoint: Checkpoint) -> Checkpoint:
    graphs = sorted(path.name for path in checkpoint.folder.glob("*.onnx"))
    name, *others = [*filter(checkpoint.has, [_RESEMBLYZER, CAMPPLUS])][:1] or graphs
    if others:
        raise SetupError(
            f"{checkpoint.source} has several models ({', '.join(graphs)}); "
            "put the speaker model in a folder of its own"
        )
    return replace(checkpoint, config_name=name, weight_names=(name,))
