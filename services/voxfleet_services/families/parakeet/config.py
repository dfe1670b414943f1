"""Parakeet's config.json, and the rates that follow from it. This module does not need torch."""

from typing import Literal, Self

from pydantic import BaseModel, NonNegativeInt, PositiveInt

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_shared.messages import SAMPLE_RATE

HOP_SAMPLES, STFT_SAMPLES = 160, 400
SUBSAMPLING = 8
FRAME_SAMPLES = HOP_SAMPLES * SUBSAMPLING
"""A frame is one state of the encoder."""
FRAMES_PER_SECOND = SAMPLE_RATE / FRAME_SAMPLES
WINDOW_S = 30
MAX_FRAMES = 384
"""A window's frames, rounded up to a size that CUDA graphs can use."""


class FastConformerConfig(BaseModel):
    num_mel_bins: PositiveInt
    hidden_size: PositiveInt
    intermediate_size: PositiveInt
    num_attention_heads: PositiveInt
    num_hidden_layers: PositiveInt
    conv_kernel_size: PositiveInt
    subsampling_conv_channels: PositiveInt
    attention_bias: bool = True
    convolution_bias: bool = True
    scale_input: bool = True
    hidden_act: Literal["silu"] = "silu"
    subsampling_factor: Literal[8] = 8
    subsampling_conv_kernel_size: Literal[3] = 3
    subsampling_conv_stride: Literal[2] = 2


class ParakeetConfig(BaseModel):
    model_type: Literal["parakeet_tdt"]
    encoder_config: FastConformerConfig
    vocab_size: PositiveInt
    blank_token_id: NonNegativeInt
    decoder_hidden_size: PositiveInt
    num_decoder_layers: PositiveInt
    durations: tuple[NonNegativeInt, ...]
    max_symbols_per_step: PositiveInt = 10
    hidden_act: Literal["relu"] = "relu"

    @classmethod
    def read(cls, checkpoint: Checkpoint) -> Self:
        return checkpoint.read_config(cls)
