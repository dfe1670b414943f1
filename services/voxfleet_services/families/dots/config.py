"""The parts of a Dots3-Note checkpoint's configuration that are used."""

from typing import Literal

from pydantic import BaseModel, Field, PositiveFloat, PositiveInt

from voxfleet_services.nn.config import FRAMES_PER_SECOND, EncoderConfig, TowerConfig

STEM_STRIDE = 8
"""Three convolutions each halve both time and frequency."""


class _EncoderConfig(EncoderConfig):
    activation_function: Literal["swiglu"]


class _Rope(BaseModel):
    rope_type: Literal["default"] = "default"
    rope_theta: PositiveFloat
    partial_rotary_factor: float = Field(gt=0, le=1)


class DotsAudioConfig(BaseModel):
    encoder_type: Literal["dots"] = "dots"
    use_conv2d_stem: Literal[True]
    use_rope: Literal[True]
    use_rms_norm: Literal[True]
    use_causal: Literal[False] = False
    merge_factor: Literal[1] = 1
    sampling_rate: Literal[16_000] = 16_000
    whisper_config: _EncoderConfig
    rope_parameters: _Rope
    downsample_hidden_size: PositiveInt
    whisper_adapter_out_dim: PositiveInt
    chunk_seconds: PositiveInt = 60
    audio_comp_start: str
    audio_comp_span: str
    audio_comp_end: str


class DotsConfig(TowerConfig):
    audio_config: DotsAudioConfig

    @property
    def width(self) -> int:
        return self.audio_config.whisper_adapter_out_dim

    @property
    def tokens_per_second(self) -> float:
        return FRAMES_PER_SECOND / STEM_STRIDE

    @property
    def audio_tokens(self) -> tuple[str, str, str]:
        """The tokens before a clip, in the place of each of its embeddings, and after it."""
        audio = self.audio_config
        return audio.audio_comp_start, audio.audio_comp_span, audio.audio_comp_end
