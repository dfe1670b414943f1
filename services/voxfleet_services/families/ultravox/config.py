"""The parts of an Ultravox checkpoint's configuration that are used."""

from typing import Literal, Self

from pydantic import BaseModel, PositiveInt, field_validator

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.llm.backbone import DEFAULT_WIDTH
from voxfleet_services.nn.config import POSITIONS_PER_SECOND, WhisperEncoderConfig


class _Lora(BaseModel):
    r: int = 0


class _Decoder(BaseModel):
    hidden_size: PositiveInt = DEFAULT_WIDTH


class _InlineTower(BaseModel):
    audio_config: WhisperEncoderConfig


class _InlineDecoder(BaseModel):
    text_config: _Decoder


class _OwnSettings(BaseModel):
    hidden_size: PositiveInt = 4096
    """The projector's, not the decoder's."""
    stack_factor: PositiveInt = 8
    """How many of the encoder's positions make one token."""
    projector_ln_mid: bool = False
    projector_act: Literal["swiglu"] = "swiglu"
    num_projector_layers: Literal[0] = 0
    audio_latency_block_size: None = None
    audio_model_lora_config: _Lora | None = None
    text_model_lora_config: _Lora | None = None

    @field_validator("audio_model_lora_config", "text_model_lora_config")
    @classmethod
    def _reject_unmerged(cls, lora: _Lora | None) -> _Lora | None:
        if lora and lora.r:
            raise ValueError("a LoRA adapter must be merged into the weights first")
        return lora


class UltravoxConfig(_OwnSettings):
    audio_config: WhisperEncoderConfig
    text_config: _Decoder

    @classmethod
    def read(cls, checkpoint: Checkpoint) -> Self:
        """Prefer a referenced model's own config, since an inline copy may be incomplete."""
        own = checkpoint.read_config(_OwnSettings)
        if tower := checkpoint.parts.get("tower"):
            audio = tower.read_config(WhisperEncoderConfig)
        else:
            audio = checkpoint.read_config(_InlineTower).audio_config
        if decoder := checkpoint.parts.get("decoder") or checkpoint.parts.get("text_config"):
            text = decoder.read_config(_Decoder)
        else:
            text = checkpoint.read_config(_InlineDecoder).text_config
        return cls(**dict(own), audio_config=audio, text_config=text)

    @property
    def width(self) -> int:
        return self.text_config.hidden_size

    @property
    def tokens_per_second(self) -> float:
        return POSITIONS_PER_SECOND / self.stack_factor
