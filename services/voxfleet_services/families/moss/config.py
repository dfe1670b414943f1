"""The parts of a MOSS checkpoint's configuration that are used."""

from typing import Self

from pydantic import BaseModel, NonNegativeInt, PositiveInt

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.nn.config import POSITIONS_PER_SECOND, TowerConfig, WhisperEncoderConfig


class _MossTextConfig(BaseModel):
    hidden_size: PositiveInt
    rms_norm_eps: float = 1e-6


class _Processor(BaseModel):
    enable_time_marker: bool = True
    time_marker_every_seconds: NonNegativeInt = 2


class MossConfig(TowerConfig):
    audio_config: WhisperEncoderConfig
    text_config: _MossTextConfig
    audio_merge_size: PositiveInt = 4
    """How many of the encoder's positions make one token."""
    processor: _Processor = _Processor()

    @classmethod
    def read(cls, checkpoint: Checkpoint) -> Self:
        config = checkpoint.read_config(cls)
        if checkpoint.has("processor_config.json"):
            config.processor = checkpoint.read_config(_Processor, "processor_config.json")
        return config

    @property
    def width(self) -> int:
        return self.text_config.hidden_size

    @property
    def tokens_per_second(self) -> float:
        return POSITIONS_PER_SECOND / self.audio_merge_size

    @property
    def marker_seconds(self) -> int:
        """The time between the markers in a prompt's audio, or 0 if it has none."""
        return self.processor.time_marker_every_seconds if self.processor.enable_time_marker else 0
