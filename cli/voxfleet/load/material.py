# ruff: noqa  # SHIM
from voxfleet.load.inputs import InputClip as Clip  # SHIM
from voxfleet.load.inputs import read_clip  # SHIM
from voxfleet.load.inputs import PROMPTS  # SHIM
from voxfleet.load.inputs import QUESTION  # SHIM
from voxfleet.load.inputs import READINGS  # SHIM
from voxfleet.load.inputs import SENTENCES  # SHIM

__all__ = ["Clip", "read_clip", "PROMPTS", "QUESTION", "READINGS", "SENTENCES"]  # fmt: skip  # SHIM
