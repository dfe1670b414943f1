"""The parts of an Ultravox checkpoint's configuration that are used."""

from typing import Literal, Self

from pydantic import BaseModel, PositiveInt, field_validator

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.llm.backbone import DEFAULT_WIDTH
from voxfleet_services.nn.config import POSITIONS_PER_SECOND, TowerConfig, WhisperEncoderConfig


class _Lora(BaseModel):
    r: int = 0


class _UltravoxTextConfig(BaseModel):
    hidden_size: PositiveInt = DEFAULT_WIDTH


class UltravoxConfig(TowerConfig):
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
    audio_config: WhisperEncoderConfig
    text_config: _UltravoxTextConfig

    @field_validator("audio_model_lora_config", "text_model_lora_config")
    @classmethod
    def _reject_unmerged(cls, lora: _Lora | None) -> _Lora | None:
        if lora and lora.r:
            raise ValueError("a LoRA adapter must be merged into the weights first")
        return lora

    @classmethod
    def read(cls, checkpoint: Checkpoint) -> Self:
        """Prefer a referenced model's own config, since an inline copy may be incomplete."""
        values = checkpoint.read_json("config.json")
        if tower := checkpoint.parts.get("tower"):
            values["audio_config"] = tower.read_config(WhisperEncoderConfig)
        if decoder := checkpoint.parts.get("decoder") or checkpoint.parts.get("text_config"):
            values["text_config"] = decoder.read_config(_UltravoxTextConfig)
        return checkpoint.validate(cls, values, "config.json")

    @property
    def width(self) -> int:
        return self.text_config.hidden_size

    @property
    def tokens_per_second(self) -> float:
        return POSITIONS_PER_SECOND / self.stack_factor
