"""The parts of a Fun-Audio-Chat checkpoint's configuration that are used."""

from typing import Literal, Self

from pydantic import BaseModel, NonNegativeInt, PositiveInt, model_validator

from voxfleet_services.checkpoint import Checkpoint
from voxfleet_services.nn.config import POSITIONS_PER_SECOND, EncoderConfig, TowerConfig

POSITIONS_PER_ROW = 2
ROWS_PER_SECOND = POSITIONS_PER_SECOND // POSITIONS_PER_ROW


class FunAudioConfig(EncoderConfig):
    activation_function: Literal["gelu"] = "gelu"
    continuous_features_mode: Literal["replace", "add"]
    output_dim: PositiveInt
    n_window: PositiveInt
    """How many positions attend to one another."""
    group_size: PositiveInt
    """How many rows make one token."""
    codebook_size: PositiveInt
    pad_token_id: NonNegativeInt | None = None

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if self.n_window % (positions := POSITIONS_PER_ROW * self.group_size):
            raise ValueError(f"n_window should be a multiple of a token's {positions} positions")
        adds = self.continuous_features_mode == "add"
        if adds and (self.pad_token_id is None or self.pad_token_id >= self.codebook_size):
            raise ValueError("the mode 'add' needs a pad_token_id below codebook_size")
        return self


class _Preprocessor(BaseModel):
    chunk_length: PositiveInt = 300


class FunAudioChatConfig(TowerConfig):
    audio_config: FunAudioConfig
    preprocessor: _Preprocessor = _Preprocessor()

    @classmethod
    def read(cls, checkpoint: Checkpoint) -> Self:
        config = checkpoint.read_config(cls)
        if checkpoint.has("preprocessor_config.json"):
            config.preprocessor = checkpoint.read_config(_Preprocessor, "preprocessor_config.json")
        return config

    @property
    def width(self) -> int:
        return self.audio_config.output_dim

    @property
    def tokens_per_second(self) -> float:
        return ROWS_PER_SECOND / self.audio_config.group_size

    @property
    def clip_seconds(self) -> int:
        return self.preprocessor.chunk_length
