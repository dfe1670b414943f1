# ruff: noqa  # SHIM
from voxfleet_gateway.jobs.speech import check_speech_file as checked_speech  # SHIM

__all__ = ["checked_speech"]  # SHIM
