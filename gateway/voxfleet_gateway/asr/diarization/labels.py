# ruff: noqa  # SHIM
from voxfleet_gateway.asr.diarization.labelling import UnlinkedLabels as SpeakerLabels  # SHIM
from voxfleet_gateway.asr.diarization.turns import rename_speakers as renamed  # SHIM

__all__ = ["SpeakerLabels", "renamed"]  # SHIM
