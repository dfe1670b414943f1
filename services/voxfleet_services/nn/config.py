"""The config.json of an audio encoder. This module does not need torch."""

from abc import abstractmethod
from typing import Literal, Self

from pydantic import BaseModel, PositiveInt

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_shared.messages import MAX_CLIP_S

FRAMES_PER_SECOND = 100
POSITIONS_PER_SECOND = 50
FRAMES_PER_POSITION = 2
FFT_SAMPLES = 400
HOP_SAMPLES = 160


class EncoderConfig(BaseModel):
    model_type: str = ""
    """Checked first, so that another kind of encoder is rejected as such, not for a missing key."""
    num_mel_bins: PositiveInt
    max_source_positions: PositiveInt
    d_model: PositiveInt
    encoder_attention_heads: PositiveInt
    encoder_ffn_dim: PositiveInt
    encoder_layers: PositiveInt


class WhisperEncoderConfig(EncoderConfig):
    model_type: Literal["whisper"] = "whisper"
    activation_function: Literal["gelu"] = "gelu"


class TowerConfig(BaseModel):
    """The config of a checkpoint whose audio tower feeds an LLM."""

    @classmethod
    def read(cls, checkpoint: Checkpoint) -> Self:
        return checkpoint.read_config(cls)

    @property
    @abstractmethod
    def width(self) -> int: ...

    @property
    @abstractmethod
    def tokens_per_second(self) -> float: ...

    @property
    def clip_seconds(self) -> float:
        return MAX_CLIP_S
