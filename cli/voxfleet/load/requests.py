# ruff: noqa  # SHIM
from voxfleet.load.workloads import ChatWorkload as Chats  # SHIM
from voxfleet.load.workloads import SpeechWorkload as Speeches  # SHIM
from voxfleet.load.workloads import TranscriptionWorkload as Transcriptions  # SHIM

__all__ = ["Chats", "Speeches", "Transcriptions"]  # fmt: skip  # SHIM
