"""The config.json of a Whisper-like encoder. This module does not need torch."""

from typing import Literal

from pydantic import BaseModel, PositiveInt

FRAMES_PER_SECOND = 100
POSITIONS_PER_SECOND = 50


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
