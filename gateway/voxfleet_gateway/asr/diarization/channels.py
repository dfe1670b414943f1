# ruff: noqa  # SHIM
from voxfleet_gateway.asr.diarization.pipeline import diarize_by_channel as by_channel  # SHIM
from voxfleet_gateway.asr.diarization.pipeline import channel_labels as channel_labels  # SHIM

__all__ = ["by_channel", "channel_labels"]  # SHIM
