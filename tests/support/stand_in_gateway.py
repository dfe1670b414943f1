# ruff: noqa  # SHIM
from tests.support.stub_gateway import SPEECH as SPEECH  # SHIM
from tests.support.stub_gateway import tts_gateway as speaking_gateway  # SHIM

__all__ = ["SPEECH", "speaking_gateway"]  # SHIM
