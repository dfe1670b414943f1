# ruff: noqa  # SHIM
from voxfleet_gateway.tts.pipeline import ignored_fields as ignored_fields  # SHIM
from voxfleet_gateway.tts.pipeline import empty_input_error as nothing_to_say  # SHIM
from voxfleet_gateway.tts.pipeline import parse_speech as parse_speech  # SHIM
from voxfleet_gateway.tts.pipeline import speech_request as speech_request  # SHIM

__all__ = ["ignored_fields", "nothing_to_say", "parse_speech", "speech_request"]  # SHIM
