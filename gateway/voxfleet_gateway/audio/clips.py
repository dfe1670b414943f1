# ruff: noqa  # SHIM
from voxfleet_gateway.audio.decoding import Clip as Clip  # SHIM
from voxfleet_gateway.audio.decoding import ClipFile as ClipFile  # SHIM
from voxfleet_gateway.audio.decoding import clip_errors as blaming  # SHIM
from voxfleet_gateway.audio.decoding import read_clip as read_clip  # SHIM
from voxfleet_gateway.audio.decoding import seconds_of as seconds_of  # SHIM

__all__ = ["Clip", "ClipFile", "blaming", "read_clip", "seconds_of"]  # SHIM
